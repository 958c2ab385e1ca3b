package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/stepfunctions"
)

func (r *round) drained() []sandbox.Node {
	switch {
	case r.roll:
		return r.workers
	case r.zone:
		return r.workers[:2]
	default:
		return r.workers[:1]
	}
}

// drain returns when the drainer says that it is done.
func (r *round) drain(ctx context.Context) (err error) {
	id := r.workers[0].InstanceID
	switch {
	case r.Drainer == byKubectl:
		return r.drainByKubectl(ctx)
	case r.roll:
		err = r.command(ctx, r.checkout.Path("bin", "drainctl"), "roll", sandbox.GroupName, "--yes")
	case r.zone:
		err = r.command(ctx, r.checkout.Path("bin", "drainctl"), "drain", "--zone", account.Zone, "--yes")
	case r.spot:
		_, err = r.Account.InterruptSpot(id, account.Interruption{})
	default:
		err = r.ScaleIn(ctx, id)
	}
	for _, node := range r.drained() {
		if err == nil {
			err = r.awaitDrained(ctx, node)
		}
	}
	for _, node := range r.drained() {
		// EC2 would wait out a notice, and leave a zone's instances running. An earlier end can only lose more requests.
		if err == nil && (r.spot || r.zone) {
			err = r.Account.Terminate(node.InstanceID)
		}
	}
	return err
}

// awaitDrained waits for a node's first drain to end, which must be as drained.
func (r *round) awaitDrained(ctx context.Context, node sandbox.Node) error {
	var arn string
	err := until(ctx, func() error {
		for _, e := range r.StepFunctions.Executions() {
			if strings.HasPrefix(e.Name, node.InstanceID) {
				arn = e.ARN
				return nil
			}
		}
		return fmt.Errorf("no drain of %s has started", node.Name)
	})
	if err != nil {
		return err
	}
	e, err := r.StepFunctions.Wait(ctx, arn)
	if err != nil {
		return fmt.Errorf("wait for the drain of %s: %w", node.Name, err)
	}
	if e.Status != stepfunctions.Succeeded {
		return fmt.Errorf("the drain of %s ended as %s: %s", node.Name, e.Status, sandbox.Message(e.Cause))
	}
	var document drain.Document
	if err := json.Unmarshal([]byte(e.Output), &document); err != nil || document.Receipt == nil || document.Receipt.Outcome != drain.Drained {
		return errors.Join(fmt.Errorf("%s was not drained: %s", node.Name, sandbox.Summary(e.Output)), err)
	}
	return nil
}

// drainByKubectl ends each instance when kubectl has returned. In a roll it first waits for a new node.
func (r *round) drainByKubectl(ctx context.Context) error {
	for _, node := range r.drained() {
		if r.roll {
			successor, err := r.AddNode(ctx, sandbox.NodeSpec{Name: node.Name + "-new"})
			if err != nil {
				return err
			}
			if err := r.awaitNodes(ctx, successor); err != nil {
				return err
			}
		}
		err := r.command(ctx, r.checkout.Tool("kubectl"), "drain", node.Name, "--delete-emptydir-data", "--cache-dir", filepath.Join(os.TempDir(), "kubectl"))
		if err != nil {
			return err
		}
		if err := r.Account.Terminate(node.InstanceID); err != nil {
			return err
		}
	}
	return nil
}

// command runs a program as the sandbox's administrator, with its output in the timeline.
func (r *round) command(ctx context.Context, program string, args ...string) error {
	command := exec.CommandContext(ctx, program, args...)
	command.Env, command.Stdout, command.Stderr = r.Environ(), r.timeline, r.timeline
	if err := command.Run(); err != nil {
		return fmt.Errorf("%s %s: %w", filepath.Base(program), args[0], err)
	}
	return nil
}

func (r *round) drainedNodesGone() error {
	for _, node := range r.drained() {
		if state := r.Account.Instance(node.InstanceID).State; state != account.Terminated {
			return fmt.Errorf("the instance of %s is %s", node.Name, state)
		}
	}
	return nil
}
