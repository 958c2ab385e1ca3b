package scene

import (
	"bytes"
	"context"
	"os/exec"
	"strings"

	"github.com/nodedrainer/node-drainer/test/sandbox/child"
)

// ScaleIn has the node's group terminate its instance, through the SDK.
func (s *Scene) ScaleIn(node Node) {
	s.t.Helper()
	s.Check(s.Sandbox.ScaleIn(s.ctx, node.InstanceID))
}

// Send puts a raw event on the bus, and returns when its targets are done with it.
func (s *Scene) Send(event string) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.ctx, s.Patience)
	defer cancel()
	s.Account.Observe([]byte(event))
	s.Check(s.Bus.PutAndWait(ctx, []byte(event)))
}

// Sweep fires the one-minute schedule, and returns when its targets are done. Bus.FireSchedules
// fires the others too.
func (s *Scene) Sweep() {
	s.t.Helper()
	var names []string
	for _, rule := range s.Bus.Rules() {
		if rule.Schedule == "rate(1 minute)" {
			names = append(names, rule.Name)
		}
	}
	if len(names) == 0 {
		s.t.Fatal("no rule runs every minute")
	}
	ctx, cancel := context.WithTimeout(s.ctx, s.Patience)
	defer cancel()
	s.Check(s.Bus.FireSchedules(ctx, names...))
}

// Outcome is how a program ended.
type Outcome struct {
	Stdout, Stderr string
	ExitCode       int
}

// AWS runs the real AWS CLI, which must succeed, and returns its output.
func (s *Scene) AWS(args ...string) string {
	s.t.Helper()
	outcome := s.Exec(Checkout().Tool("aws"), args...)
	if outcome.ExitCode != 0 {
		s.t.Fatalf("aws %s: exit code %d: %s", strings.Join(args, " "), outcome.ExitCode, outcome.Stderr)
	}
	return strings.TrimSpace(outcome.Stdout)
}

// Drainctl runs drainctl, with the scene's state machine in STATE_MACHINE_ARN.
func (s *Scene) Drainctl(args ...string) Outcome {
	s.t.Helper()
	return s.Exec(Checkout().Path("bin", "drainctl"), args...)
}

// Exec runs a program as the administrator of the scene's account and cluster.
func (s *Scene) Exec(program string, args ...string) Outcome {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.ctx, s.Patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = s.Environ(), &stdout, &stderr
	s.Check(child.Start(cmd))
	_ = cmd.Wait() // The exit code tells, and is -1 for a program that ran out of time.
	return Outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}
