package main

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/cloudformation"
)

// definition flattens the state machines' definitions, which validators cannot read while they are
// an Fn::Join, and prints the files' paths.
func definition(_ context.Context, args []string) error {
	flags := flag.NewFlagSet("definition", flag.ContinueOnError)
	dir := flags.String("dir", filepath.Join("cdk.out", "definitions"), "")
	operands, err := parse(flags, args, "TEMPLATE")
	if err != nil {
		return err
	}
	template, err := cloudformation.Load(operands[0])
	if err != nil {
		return err
	}
	definitions, err := template.Definitions(sandbox.StackName, nil)
	if err != nil {
		return err
	}
	if len(definitions) == 0 {
		return fmt.Errorf("%s has no state machine", operands[0])
	}
	if err := os.MkdirAll(*dir, 0o755); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(definitions)) {
		path := filepath.Join(*dir, name+".json")
		if err := os.WriteFile(path, []byte(definitions[name]), 0o644); err != nil {
			return err
		}
		fmt.Println(path)
	}
	return nil
}
