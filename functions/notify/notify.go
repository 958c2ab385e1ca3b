// Package notify tells people of failed, blocked and harmful drains, and of their end. An EventBridge rule calls it for a
// failure. The state machine calls it for the others, and goes on whatever it answers. The sweep calls it about a held
// instance, and the refresh function when it has stopped a roll. It tells of the end of each campaign too.
package notify

import (
	"context"
	"os"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sns"
	"github.com/aws/aws-sdk-go-v2/service/sns/types"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/drainevent"
	"github.com/nodedrainer/node-drainer/internal/executions"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/lambdaenv"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

const sendTimeout = 3 * time.Second

// Serve answers invocations until the process ends.
func Serve() {
	env := lambdaenv.Init()
	lambdaenv.Serve(env, func(ctx context.Context, in input) (any, error) {
		return notify(ctx, env, in)
	})
}

func notify(ctx context.Context, env *lambdaenv.Env, in input) (any, error) {
	if in.Detail.Error == string(failure.HandedOver) {
		return nil, nil // The drain goes on, and its successor tells how it ends.
	}
	if in.Detail.ExecutionARN != "" && !in.ofCampaign(env.Deployment) {
		in.Last = lastDocument(ctx, env, in)
	}
	message := compose(env.Deployment, in, env.Now())
	var announcing sync.WaitGroup
	defer announcing.Wait()
	announcing.Go(func() { announce(ctx, env, in) })
	err := publish(ctx, env, message, attributesOf(env.Deployment, in, env.Now()))
	summary := "sent the notification: " + message.subject
	// Every caller repeats a call that throws, and the topic would then get the message twice.
	if unposted := cloud.Explain(post(ctx, env, message)); unposted != nil {
		env.Log.Error(unposted.Error(), "error", webhookFailed)
		summary += "; but " + unposted.Error()
	}
	return map[string]string{"summary": summary}, err
}

// lastDocument returns nil if the history cannot be read. It also logs the receipt that the drain never wrote.
func lastDocument(ctx context.Context, env *lambdaenv.Env, in input) *drain.Document {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	d, err := executions.LastDocument(ctx, env.AWS, in.Detail.ExecutionARN)
	if d == nil {
		env.Log.Warn("cannot read the drain's document", "execution", in.Detail.Name, "error", err)
		return nil
	}
	receipt := d.SoFar(timing.Earliest(d.UpdatedAt, env.Now()))
	receipt.Outcome = ""
	env.Log.Info(drain.ReceiptMessage, "execution", in.Detail.Name, "instance", receipt.InstanceID, "receipt", receipt)
	return d
}

// announce asks for the events that no change of an execution's status brings: that a drain is blocked, and that the sweep
// has ended one which had failed.
func announce(ctx context.Context, env *lambdaenv.Env, in input) {
	kind := map[string]drainevent.Type{blocked: drainevent.Blocked, ended: drainevent.Ended}[in.event()]
	if kind == "" || in.Drain == nil || in.Drain.Receipt != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	call := drainevent.Call{Type: kind, Drain: in.Drain, ExecutionARN: in.ExecutionARN, At: env.Now()}
	if err := env.AWS.InvokeAsync(ctx, config.FunctionName(env.Deployment.Name, "announce"), call); err != nil {
		env.Log.Error("cannot ask for the event "+string(kind), "error", cloud.Explain(err))
	}
}

func publish(ctx context.Context, env *lambdaenv.Env, m message, attributes map[string]types.MessageAttributeValue) error {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	_, err := sns.NewFromConfig(env.AWS.Config()).Publish(ctx, &sns.PublishInput{
		TopicArn: new(os.Getenv(config.EnvTopic)), Subject: new(m.emailSubject()), Message: new(m.text + "\n\n" + m.link),
		MessageAttributes: attributes,
	})
	return err
}
