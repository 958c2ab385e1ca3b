package cloudformation

import (
	"archive/zip"
	"bytes"
	"debug/buildinfo"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"sync"
)

// programNames caches, for each bundle's path, a func() (string, error) that reads it once.
var programNames sync.Map

// hostBinary returns the host's build of the program that the template deploys under an S3 key.
// The deployed bundle itself says which program that is, so a function wired to the wrong code
// runs the wrong code here too.
func (t *Template) hostBinary(binDir, key string) (string, error) {
	bundle, ok := t.assets[key]
	if !ok {
		bundle = filepath.Join(t.ZipDir, path.Base(key))
	}
	read, _ := programNames.LoadOrStore(bundle, sync.OnceValues(func() (string, error) { return programName(bundle) }))
	name, err := read.(func() (string, error))()
	if err != nil {
		return "", fmt.Errorf("code %s: %w", bundle, err)
	}
	binary, err := filepath.Abs(filepath.Join(binDir, name))
	if err != nil {
		return "", err
	}
	if _, err := os.Stat(binary); err != nil {
		return "", fmt.Errorf("no host build of %s (run make sandbox): %w", name, err)
	}
	return binary, nil
}

// programName checks the bootstrap in a directory or zip, and returns its main package's name.
func programName(bundle string) (string, error) {
	info, err := readBootstrap(bundle)
	if err != nil {
		return "", err
	}
	settings := map[string]string{}
	for _, setting := range info.Settings {
		settings[setting.Key] = setting.Value
	}
	if platform := settings["GOOS"] + "/" + settings["GOARCH"]; platform != "linux/arm64" {
		return "", fmt.Errorf("bootstrap is built for %s, not linux/arm64", platform)
	}
	return path.Base(info.Path), nil
}

func readBootstrap(bundle string) (*buildinfo.BuildInfo, error) {
	stat, err := os.Stat(bundle)
	if err != nil {
		return nil, err
	}
	if stat.IsDir() {
		if err := checkExecutable(os.DirFS(bundle)); err != nil {
			return nil, err
		}
		return buildinfo.ReadFile(filepath.Join(bundle, "bootstrap"))
	}
	archive, err := zip.OpenReader(bundle)
	if err != nil {
		return nil, err
	}
	defer func() { _ = archive.Close() }()
	if err := checkExecutable(archive); err != nil {
		return nil, err
	}
	binary, err := fs.ReadFile(archive, "bootstrap")
	if err != nil {
		return nil, err
	}
	return buildinfo.Read(bytes.NewReader(binary))
}

func checkExecutable(bundle fs.FS) error {
	stat, err := fs.Stat(bundle, "bootstrap")
	if err == nil && stat.Mode()&0o111 == 0 {
		return fmt.Errorf("bootstrap is not executable (%s)", stat.Mode())
	}
	return err
}
