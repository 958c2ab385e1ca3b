package cloud

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/aws-sdk-go-v2/service/ssm/types"
)

// Reboot only asks for it. The instance goes down some time later.
func (a *Account) Reboot(ctx context.Context, id string) error {
	_, err := ec2.NewFromConfig(a.config).RebootInstances(ctx, &ec2.RebootInstancesInput{InstanceIds: []string{id}})
	return err
}

// Terminate has the instance's group terminate it, and returns when that began, by AWS's clock.
func (a *Account) Terminate(ctx context.Context, id string, decrement bool) (time.Time, error) {
	input := &autoscaling.TerminateInstanceInAutoScalingGroupInput{InstanceId: &id, ShouldDecrementDesiredCapacity: &decrement}
	output, err := autoscaling.NewFromConfig(a.config).TerminateInstanceInAutoScalingGroup(ctx, input)
	if err != nil || output.Activity == nil {
		return time.Now(), err
	}
	return aws.ToTime(output.Activity.StartTime), nil
}

// Command is one run of an SSM document on one instance. Its output is never read, since that may hold anything.
type Command struct {
	ID               string
	Ended, Succeeded bool
	// Status is Systems Manager's own word.
	Status string
}

// deliveryTimeout is how long an instance's agent gets to fetch a command. The document has a timeout of its own for the rest.
const deliveryTimeout = 10 * time.Minute

// SendCommand returns the command's ID. It asks only once, since each call would run the document again.
func (a *Account) SendCommand(ctx context.Context, id, document string, parameters map[string][]string, comment string) (string, error) {
	output, err := ssm.NewFromConfig(a.WithAttempts(1).config).SendCommand(ctx, &ssm.SendCommandInput{
		InstanceIds: []string{id}, DocumentName: &document, Parameters: parameters, Comment: &comment,
		TimeoutSeconds: new(int32(deliveryTimeout.Seconds())),
	})
	if err != nil {
		return "", err
	}
	return aws.ToString(output.Command.CommandId), nil
}

// CommandRefused reports whether Systems Manager has answered that no such command can be sent.
func CommandRefused(err error) bool {
	return hasCode(err, "InvalidDocument", "InvalidDocumentVersion", "InvalidInstanceId", "InvalidParameters", "UnsupportedPlatformType")
}

// Command finds the one with a comment that an instance was sent since a time. If there is none, its ID is "".
func (a *Account) Command(ctx context.Context, id, comment string, since time.Time) (Command, error) {
	after := types.CommandFilter{Key: types.CommandFilterKeyInvokedAfter, Value: new(since.UTC().Format(time.RFC3339))}
	input := &ssm.ListCommandInvocationsInput{InstanceId: &id, Filters: []types.CommandFilter{after}}
	for pages := ssm.NewListCommandInvocationsPaginator(ssm.NewFromConfig(a.config), input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return Command{}, err
		}
		for _, found := range page.CommandInvocations {
			if aws.ToString(found.Comment) != comment {
				continue
			}
			command := Command{ID: aws.ToString(found.CommandId), Status: aws.ToString(found.StatusDetails)}
			switch found.Status {
			case types.CommandInvocationStatusSuccess:
				command.Ended, command.Succeeded = true, true
			case types.CommandInvocationStatusFailed, types.CommandInvocationStatusTimedOut, types.CommandInvocationStatusCancelled:
				command.Ended = true
			}
			return command, nil
		}
	}
	return Command{}, nil
}
