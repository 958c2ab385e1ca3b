// Package manual keeps the documentation true: it writes the generated parts with -update, and
// without it fails when they are stale. Run `make sandbox` first.
package manual

import (
	"flag"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/scene"
)

var update = flag.Bool("update", false, "write the generated parts of the documentation")

func TestMain(m *testing.M) { os.Exit(scene.Run(m)) }

func checkout(t *testing.T) sandbox.Checkout {
	t.Helper()
	found, err := sandbox.FindCheckout()
	if err != nil {
		t.Fatal(err)
	}
	return found
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// generated makes sure that a file of the checkout has the given text.
func generated(t *testing.T, name, want string) {
	t.Helper()
	path := checkout(t).Path(name)
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if read(t, path) != want {
		t.Errorf("%s is stale: run make docs", name)
	}
}

func TestEveryErrorHasATroubleshootingEntry(t *testing.T) {
	lines := strings.Split(read(t, checkout(t).Path("docs", "troubleshooting.md")), "\n")
	for _, name := range failure.Names {
		if heading := "## " + string(name); !slices.Contains(lines, heading) {
			t.Errorf("docs/troubleshooting.md has no heading %q", heading)
		}
	}
	for _, name := range failure.OfCampaigns {
		if row := "| `" + string(name) + "` |"; !strings.Contains(read(t, checkout(t).Path("docs", "campaigns.md")), row) {
			t.Errorf("docs/campaigns.md has no row %q", row)
		}
	}
}

var (
	fencedCode = regexp.MustCompile("(?s)```.*?```")
	inlineCode = regexp.MustCompile("`[^`\n]*`")
	link       = regexp.MustCompile(`\]\(([^)\s]+)[^)]*\)|(?m)^\[[^\]]+\]: +(\S+)`)
	heading    = regexp.MustCompile(`(?m)^#+ +(.*)$`)
	notInSlug  = regexp.MustCompile(`[^\pL\pN_ -]`)
)

func TestRelativeLinksResolve(t *testing.T) {
	root := string(checkout(t))
	err := filepath.WalkDir(root, func(page string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && slices.Contains([]string{".git", ".tools", "node_modules", "dist", "cdk.out"}, entry.Name()) {
			return filepath.SkipDir
		}
		if err != nil || filepath.Ext(page) != ".md" {
			return err
		}
		prose := inlineCode.ReplaceAllString(fencedCode.ReplaceAllString(read(t, page), ""), "")
		for _, match := range link.FindAllStringSubmatch(prose, -1) {
			if target := match[1] + match[2]; !resolves(t, page, target) {
				t.Errorf("%s links to %s, which does not exist", strings.TrimPrefix(page, root+"/"), target)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func resolves(t *testing.T, page, target string) bool {
	address, err := url.Parse(target)
	if err != nil || address.IsAbs() {
		return err == nil
	}
	if address.Path != "" {
		page = filepath.Join(filepath.Dir(page), address.Path)
	}
	if _, err := os.Stat(page); err != nil || address.Fragment == "" || filepath.Ext(page) != ".md" {
		return err == nil
	}
	// GitHub makes an anchor of a heading by dropping its punctuation.
	return slices.ContainsFunc(heading.FindAllStringSubmatch(fencedCode.ReplaceAllString(read(t, page), ""), -1), func(match []string) bool {
		return strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-") == address.Fragment
	})
}
