package doctor

import (
	"context"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sns"

	"github.com/nodedrainer/node-drainer/internal/asg"
	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/doctor"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/lambdaenv"
	"github.com/nodedrainer/node-drainer/internal/ownership"
	"github.com/nodedrainer/node-drainer/internal/pause"
)

// sideReadTime bounds the reads that drains can do without, and so that a private subnet may not allow.
const sideReadTime = 3 * time.Second

// checkStack finds whatever else keeps the stack from draining, or from being heard.
func checkStack(ctx context.Context, env *lambdaenv.Env, clusters []string, groups []asg.Group) []doctor.Check {
	pauseKeys := slices.Clone(clusters)
	for _, group := range groups {
		if ownership.ServesGroup(env.Deployment.Settings, group) {
			pauseKeys = append(pauseKeys, pause.Keys(group.Name)...)
		}
	}
	return slices.Concat(checkServices(ctx, env), checkSettings(env.Deployment.Settings),
		checkPauses(ctx, env, pauseKeys), checkAlarms(ctx, env), checkTopic(ctx, env))
}

func checkSettings(settings config.Settings) (checks []doctor.Check) {
	topic := doctor.Topic{Kind: "settings"}
	if settings.Observes() {
		checks = append(checks, topic.Warn("the mode is observe, so nothing is drained", "remove `mode` and deploy, when the trial is over"))
	}
	acts := func(s config.Settings) bool {
		actions := slices.Collect(maps.Values(s.Events.Actions()))
		return slices.ContainsFunc(actions, func(action config.Action) bool { return action != config.ActionIgnore })
	}
	if !slices.ContainsFunc(settings.Variants(), acts) {
		checks = append(checks, topic.Warn("every trigger's action is ignore, so no event drains an instance that has no action tag",
			"set at least events.termination and events.spot to drain"))
	}
	return checks
}

func checkPauses(ctx context.Context, env *lambdaenv.Env, keys []string) (checks []doctor.Check) {
	topic := doctor.Topic{Kind: "pause"}
	pauses, err := env.AWS.Pauses(ctx, env.Deployment.Name, keys...)
	if cloud.Unanswered(err) {
		// One request that was dropped must not keep an operator from pausing.
		pauses, err = env.AWS.Pauses(ctx, env.Deployment.Name, keys...)
	}
	switch {
	case cloud.Unanswered(err) || cloud.Denied(err):
		problem := failure.Of(cloud.Explain(err))
		return []doctor.Check{topic.Fail("drains cannot read the switch, so they cannot be paused: "+problem.What, problem.Fix)}
	case err != nil:
		return unread(topic, "the switch cannot be read just now, and voluntary drains wait until it can", err)
	}
	for _, p := range pause.Holding(pauses, env.Now()) {
		checks = append(checks, topic.Warn("voluntary drains of "+p.Scope()+" are "+p.String(), "`"+p.ResumeCommand()+"` ends it"))
	}
	return checks
}

func checkTopic(ctx context.Context, env *lambdaenv.Env) []doctor.Check {
	ctx, cancel := context.WithTimeout(ctx, sideReadTime)
	defer cancel()
	topic, arn := doctor.Topic{Kind: "topic"}, os.Getenv(config.EnvTopic)
	output, err := sns.NewFromConfig(env.AWS.Config()).GetTopicAttributes(ctx, &sns.GetTopicAttributesInput{TopicArn: &arn})
	if err != nil {
		return unread(topic, "its subscriptions could not be counted", err)
	}
	if output.Attributes["SubscriptionsConfirmed"] != "0" {
		return nil
	}
	finding := "has no confirmed subscription, so nobody hears of a failed drain"
	if env.Deployment.Notify.WebhookSecret != "" {
		finding = "has no confirmed subscription, so nobody hears of the alarms, which the webhook does not get"
	}
	return []doctor.Check{topic.Warn(finding, "aws sns subscribe --topic-arn "+arn+" --protocol email --notification-endpoint ADDRESS")}
}

// checkServices makes the reads that only a drain would, which a subnet without NAT may not reach
// and an organization's policy may forbid.
func checkServices(ctx context.Context, env *lambdaenv.Env) []doctor.Check {
	topic := doctor.Topic{Kind: "AWS"}
	var checks []doctor.Check
	for _, err := range env.AWS.TryReads(ctx, env.Deployment) {
		// A service that cannot be reached fails all of its reads, and one fix serves for all.
		if check := failed(topic, err); !slices.ContainsFunc(checks, func(c doctor.Check) bool { return c.Fix == check.Fix }) {
			checks = append(checks, check)
		}
	}
	if len(checks) > 0 {
		return checks
	}
	return []doctor.Check{topic.Pass("EC2, Auto Scaling, Elastic Load Balancing and Step Functions answer each kind of read")}
}
