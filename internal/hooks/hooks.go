// Package hooks keeps our lifecycle hooks on the groups that should have them.
package hooks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/doctor"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/ownership"
)

// launchSlack keeps AWS's timeout on the launch hook behind ours, so that it needs no heartbeats.
const launchSlack = 5 * time.Minute

// Wanted returns the hooks that the stack installs on each selected group.
func Wanted(d config.Deployment) []cloud.Hook {
	var wanted []cloud.Hook
	if d.Hooks.Name == "" {
		wanted = append(wanted, cloud.Hook{Name: d.Name, Timeout: d.Hooks.HeartbeatTimeout.Std().Truncate(time.Second)})
	}
	if d.Launch.Enabled {
		wanted = append(wanted, cloud.Hook{Name: config.LaunchName(d.Name), Launch: true, Timeout: d.Launch.Timeout.Std().Truncate(time.Second) + launchSlack})
	}
	return wanted
}

// LetIn returns the discovered clusters that have let our role in. It asks the doctor function,
// which has the identity and the network to find out.
func LetIn(ctx context.Context, aws *cloud.Account, d config.Deployment) ([]string, error) {
	if !d.DiscoverClusters {
		return nil, nil
	}
	var report doctor.Report
	err := aws.Invoke(ctx, config.FunctionName(d.Name, "doctor"), doctor.Question{Scope: doctor.SignIn}, &report)
	return report.LetIn, err
}

// Selects reports whether a group should have our hooks.
func Selects(settings config.Settings, group cloud.Group, letIn []string) bool {
	name, selected := ownership.SelectsGroup(settings, group.Name, group.Tags)
	return selected && Admitted(settings, name, letIn)
}

// Admitted reports whether a group's cluster wants our hooks: a discovered one must have let us in.
func Admitted(settings config.Settings, name string, letIn []string) bool {
	cluster, _ := settings.Cluster(name)
	return name == "" || cluster.Access != config.Discovered || slices.Contains(letIn, name)
}

// Install gives a group the wanted hooks, where it lacks them, and returns all that it then has.
func Install(ctx context.Context, aws *cloud.Account, d config.Deployment, group string) (map[string]cloud.Hook, error) {
	present, err := aws.Hooks(ctx, group)
	if present == nil {
		return nil, err
	}
	for _, hook := range Wanted(d) {
		if present[hook.Name] != hook {
			if err := aws.PutHook(ctx, group, hook); err != nil {
				return present, fmt.Errorf("hook group %s: %w", group, err)
			}
			present[hook.Name] = hook
		}
	}
	return present, nil
}

// Remove takes the stack's own hooks off a group, apart from those to keep.
func Remove(ctx context.Context, aws *cloud.Account, d config.Deployment, group cloud.Group, keep []cloud.Hook) error {
	present, err := aws.Hooks(ctx, group.Name)
	for _, name := range []string{d.Name, config.LaunchName(d.Name)} {
		hook, has := present[name]
		if !has || name == d.Hooks.Name || slices.ContainsFunc(keep, func(h cloud.Hook) bool { return h.Name == name }) {
			continue
		}
		var released error
		if hook.Launch {
			released = Release(ctx, aws, group, name)
		}
		err = errors.Join(err, released, aws.DeleteHook(ctx, group.Name, name))
	}
	return err
}

// Release lets every instance go on that the named hook holds in a group.
func Release(ctx context.Context, aws *cloud.Account, group cloud.Group, hook string) error {
	waiting, err := aws.Waiting(ctx, group)
	for _, id := range waiting {
		_, failed := aws.Complete(ctx, cloud.Action{Group: group.Name, Hook: hook, InstanceID: id}, drain.ResultContinue)
		err = errors.Join(err, failed)
	}
	return err
}
