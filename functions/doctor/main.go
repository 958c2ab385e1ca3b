// The doctor function checks a deployment from where its drains run: the same network, the same
// identity. It changes nothing.
package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/nodedrainer/node-drainer/deploy"
	"github.com/nodedrainer/node-drainer/internal/balancing"
	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/doctor"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/hooks"
	"github.com/nodedrainer/node-drainer/internal/lambdaenv"
	"github.com/nodedrainer/node-drainer/internal/signin"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

func main() {
	env := lambdaenv.Init()
	lambdaenv.Serve(env, func(ctx context.Context, question doctor.Question) (doctor.Report, error) {
		return examine(ctx, env, question)
	})
}

func examine(ctx context.Context, env *lambdaenv.Env, question doctor.Question) (doctor.Report, error) {
	ctx, cancel := context.WithTimeout(ctx, timing.StepLimit)
	defer cancel()
	report := doctor.Report{Version: config.Version, Settings: env.Deployment.Settings}
	if question.Scope == doctor.SettingsOnly {
		return report, nil
	}
	grants, err := deploy.Grants()
	if err != nil {
		return report, err
	}
	if question.Scope == doctor.SignIn {
		grants = grants[:1]
	}
	// No session is kept: one from before a mapping was removed would hide that.
	clusters := signin.New(env.Deployment, env.AWS)
	names, err := clusters.Names(ctx)
	if err != nil {
		return report, err
	}
	checks, letIn := make([][]doctor.Check, len(names)), make([]string, len(names))
	var visits sync.WaitGroup
	for i, name := range names {
		visits.Go(func() { checks[i], letIn[i] = checkCluster(ctx, clusters, name, grants) })
	}
	visits.Wait()
	report.Checks, report.LetIn = slices.Concat(checks...), slices.DeleteFunc(letIn, func(name string) bool { return name == "" })
	if question.Scope != doctor.SignIn {
		report.Checks = slices.Concat(report.Checks, checkGroups(ctx, env, report.LetIn), checkServices(ctx, env))
	}
	return report, nil
}

// checkCluster also returns the cluster's name, if it let us in.
func checkCluster(ctx context.Context, clusters *signin.Clusters, name string, grants []deploy.Grant) ([]doctor.Check, string) {
	defer clusters.Forget(name)
	subject := "cluster " + name
	client, err := clusters.Open(ctx, name)
	var missing []string
	for i := 0; i < len(grants) && err == nil; i++ {
		var allowed bool
		if allowed, err = client.Allowed(ctx, grants[i]); !allowed {
			missing = append(missing, grants[i].String())
		}
	}
	if clusters.NotLetIn(name, err) {
		return []doctor.Check{{Subject: subject, Finding: "has not let our role in, and is left alone"}}, ""
	} else if err != nil {
		return []doctor.Check{failed(subject, err)}, ""
	}
	verbs := doctor.Check{Subject: subject, Finding: fmt.Sprintf("grants all %d verbs", len(grants))}
	if len(missing) > 0 {
		verbs.Finding = fmt.Sprintf("%s: does not grant %s", failure.VerbNotGranted, strings.Join(missing, ", "))
		verbs.Fix = deploy.ApplyAdvice
	}
	return []doctor.Check{{Subject: subject, Finding: "is reachable, and sign-in works"}, verbs}, name
}

func checkGroups(ctx context.Context, env *lambdaenv.Env, letIn []string) []doctor.Check {
	groups, err := env.AWS.Groups(ctx)
	if err != nil {
		return []doctor.Check{failed("Auto Scaling", err)}
	}
	var checks []doctor.Check
	for _, group := range groups {
		if hooks.Selects(env.Deployment.Settings, group, letIn) {
			checks = append(checks, checkGroup(ctx, env, group.Name))
		}
	}
	if len(checks) == 0 {
		return []doctor.Check{{
			Subject: "Auto Scaling", Finding: "no group is selected, so no scale-in is drained",
			Fix: "tag the groups kubernetes.io/cluster/NAME, list them in hooks.groups, or set hooks.managedNodeGroups",
		}}
	}
	return checks
}

func checkGroup(ctx context.Context, env *lambdaenv.Env, group string) doctor.Check {
	subject := "group " + group
	present, err := env.AWS.Hooks(ctx, group)
	if err != nil {
		return failed(subject, err)
	}
	for _, wanted := range hooks.Wanted(env.Deployment) {
		if _, has := present[wanted.Name]; !has {
			return doctor.Check{Subject: subject, Finding: "lacks the hook " + wanted.Name, Fix: "the sweep adds it within a minute; if it does not, read `drainctl logs`"}
		}
	}
	hook, has := present[env.Deployment.HookName()]
	if !has || hook.Launch {
		return doctor.Check{Subject: subject, Finding: "lacks the termination hook " + env.Deployment.HookName(), Fix: "add it where you manage your hooks, or remove hooks.name from the settings"}
	}
	return doctor.Check{Subject: subject, Finding: fmt.Sprintf("has the hook %s, with a heartbeat timeout of %s", hook.Name, config.Duration(hook.Timeout))}
}

// checkServices calls the APIs that only a drain would, and a subnet without NAT may not reach.
func checkServices(ctx context.Context, env *lambdaenv.Env) []doctor.Check {
	const subject = "AWS"
	_, err := env.AWS.Instance(ctx, "i-00000000000000000")
	if err == nil {
		unpaced := func(context.Context) error { return nil }
		_, err = env.AWS.Balancers(env.Deployment, unpaced).Completed(ctx, balancing.TargetGroupID("node-drainer-doctor"))
	}
	if err != nil && !errors.Is(err, cloud.ErrNoBalancer) && !cloud.Throttled(err) {
		return []doctor.Check{failed(subject, err)}
	}
	return []doctor.Check{{Subject: subject, Finding: "EC2 and Elastic Load Balancing answer"}}
}

func failed(subject string, err error) doctor.Check {
	problem := failure.Of(cloud.Explain(err))
	return doctor.Check{Subject: subject, Finding: string(problem.Name) + ": " + problem.What, Fix: problem.Fix}
}
