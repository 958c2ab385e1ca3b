package infra

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslambda"
	"github.com/aws/constructs-go/constructs/v10"

	"github.com/nodedrainer/node-drainer/internal/artifact"
)

// source is where the functions' code comes from.
type source struct {
	version string
	code    func(function string) awslambda.Code
}

// compile builds the functions, and lays each out as Lambda wants it: alone, and named bootstrap.
func compile(scope constructs.Construct) (source, error) {
	module, err := artifact.Find()
	if err != nil {
		return source{}, err
	}
	built, err := module.Functions()
	if err != nil {
		return source{}, err
	}
	binaries, err := os.ReadDir(built)
	if err != nil {
		return source{}, fmt.Errorf("list the compiled functions: %w", err)
	}
	layout, err := filepath.Abs(filepath.Join(*awscdk.Stage_Of(scope).Outdir(), "node-drainer-functions"))
	if err != nil {
		return source{}, fmt.Errorf("find the output folder: %w", err)
	}
	for _, binary := range binaries {
		if err := place(filepath.Join(built, binary.Name()), filepath.Join(layout, binary.Name(), "bootstrap")); err != nil {
			return source{}, fmt.Errorf("lay out function %s: %w", binary.Name(), err)
		}
	}
	return source{module.Version, func(function string) awslambda.Code {
		return awslambda.Code_FromAsset(new(filepath.Join(layout, function)), nil)
	}}, nil
}

// place links a file, or copies it if it is on another file system.
func place(from, to string) error {
	if err := os.RemoveAll(to); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return err
	}
	if os.Link(from, to) == nil {
		return nil
	}
	content, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, content, 0o755)
}
