// Package doctor checks a deployment from where its drains run: the same network, the same
// identity. It changes nothing.
package doctor

import (
	"context"
	"slices"
	"sync"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/doctor"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/lambdaenv"
	"github.com/nodedrainer/node-drainer/internal/signin"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

// Serve answers invocations until the process ends.
func Serve() {
	env := lambdaenv.Init()
	lambdaenv.Serve(env, func(ctx context.Context, question doctor.Question) (doctor.Report, error) {
		return examine(ctx, env, question)
	})
}

func examine(ctx context.Context, env *lambdaenv.Env, question doctor.Question) (doctor.Report, error) {
	ctx, cancel := context.WithTimeout(ctx, timing.StepLimit)
	defer cancel()
	report := doctor.Report{Version: config.Version, Settings: env.Deployment.Settings}
	switch question.Scope {
	case doctor.SettingsOnly:
		return report, nil
	case doctor.Pause:
		report.Checks = checkPauses(ctx, env, nil)
		return report, nil
	case doctor.Nodes, doctor.Blockers:
		var err error
		report.Nodes, err = lookAt(ctx, env, question)
		return report, err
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
		visits.Go(func() { checks[i], letIn[i] = checkCluster(ctx, env, clusters, name, question.Scope) })
	}
	visits.Wait()
	report.Checks, report.LetIn = slices.Concat(checks...), slices.DeleteFunc(letIn, func(name string) bool { return name == "" })
	if question.Scope == doctor.SignIn {
		return report, nil
	}
	groups, err := env.AWS.Groups(ctx)
	if err != nil {
		report.Checks = append(report.Checks, failed(autoScaling, err))
	} else {
		report.Checks = append(report.Checks, checkGroups(ctx, env, groups, report.LetIn)...)
	}
	report.Checks = append(report.Checks, checkStack(ctx, env, names, groups)...)
	return report, nil
}

func failed(topic doctor.Topic, err error) doctor.Check {
	problem := failure.Of(cloud.Explain(err))
	return topic.Fail(string(problem.Name)+": "+problem.What, problem.Fix)
}

// unread is for a read that drains can do without.
func unread(topic doctor.Topic, finding string, err error) []doctor.Check {
	problem := failure.Of(cloud.Explain(err))
	return []doctor.Check{topic.Warn(finding+": "+problem.What, problem.Fix)}
}
