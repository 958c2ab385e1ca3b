package cloud

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sfn"
	"github.com/aws/aws-sdk-go-v2/service/sfn/types"

	"github.com/nodedrainer/node-drainer/internal/failure"
)

// The statuses of an execution that the product tells apart. All but the first two can be redriven.
const (
	Running   = string(types.ExecutionStatusRunning)
	Succeeded = string(types.ExecutionStatusSucceeded)
	Aborted   = string(types.ExecutionStatusAborted)
)

// Execution is one run of a state machine.
type Execution struct {
	ARN       string    `json:"arn"`
	Name      string    `json:"name"`
	Status    string    `json:"status"`
	StartedAt time.Time `json:"startedAt"`
	StoppedAt time.Time `json:"stoppedAt,omitzero"`
	Redrives  int       `json:"redrives"`
	// A list of executions leaves out these.
	FailedWith failure.Name `json:"-"`
	Cause      string       `json:"-"`
	Input      string       `json:"-"`
	Output     string       `json:"-"`
}

// Running reports whether the execution has yet to end.
func (e Execution) Running() bool { return e.Status == Running }

// Failed reports whether the execution failed, timed out or was stopped.
func (e Execution) Failed() bool { return e.Status != Running && e.Status != Succeeded }

// ExecutionARN returns the ARN of a state machine's execution.
func ExecutionARN(stateMachineARN, name string) string {
	return strings.Replace(stateMachineARN, ":stateMachine:", ":execution:", 1) + ":" + name
}

// ExecutionName returns the name in an execution's ARN.
func ExecutionName(arn string) string { return arn[strings.LastIndex(arn, ":")+1:] }

// Start starts an execution. That one of this name exists already is a success: duplicates collapse.
func (a *Account) Start(ctx context.Context, stateMachineARN, name string, input any) error {
	text, err := json.Marshal(input)
	if err != nil {
		return fmt.Errorf("write the input of %s: %w", name, err)
	}
	start := &sfn.StartExecutionInput{StateMachineArn: &stateMachineARN, Name: &name, Input: new(string(text))}
	_, err = sfn.NewFromConfig(a.config).StartExecution(ctx, start)
	if hasCode(err, "ExecutionAlreadyExists") {
		return nil
	}
	return err
}

// Execution reads one execution. One that Step Functions does not know has no Status.
func (a *Account) Execution(ctx context.Context, arn string) (Execution, error) {
	output, err := sfn.NewFromConfig(a.config).DescribeExecution(ctx, &sfn.DescribeExecutionInput{ExecutionArn: &arn})
	if hasCode(err, "ExecutionDoesNotExist") {
		return Execution{ARN: arn, Name: ExecutionName(arn)}, nil
	} else if err != nil {
		return Execution{}, err
	}
	return Execution{
		ARN: arn, Name: ExecutionName(arn), Status: string(output.Status), Redrives: int(aws.ToInt32(output.RedriveCount)),
		StartedAt: aws.ToTime(output.StartDate), StoppedAt: aws.ToTime(output.StopDate),
		FailedWith: failure.Name(aws.ToString(output.Error)), Cause: failure.MessageIn(aws.ToString(output.Cause)),
		Input: aws.ToString(output.Input), Output: aws.ToString(output.Output),
	}, nil
}

// Executions lists, newest first, those with the status (or any, for "") that were active since a time.
func (a *Account) Executions(ctx context.Context, stateMachineARN, status string, since time.Time) ([]Execution, error) {
	var executions []Execution
	input := &sfn.ListExecutionsInput{StateMachineArn: &stateMachineARN, StatusFilter: types.ExecutionStatus(status), MaxResults: 1000}
	pages := sfn.NewListExecutionsPaginator(sfn.NewFromConfig(a.config), input)
	for recent := true; recent && pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, item := range page.Executions {
			recent = item.StopDate == nil || !item.StopDate.Before(since)
			if recent {
				executions = append(executions, Execution{
					ARN: aws.ToString(item.ExecutionArn), Name: aws.ToString(item.Name), Status: string(item.Status),
					StartedAt: aws.ToTime(item.StartDate), StoppedAt: aws.ToTime(item.StopDate), Redrives: int(aws.ToInt32(item.RedriveCount)),
				})
			}
		}
	}
	return executions, nil
}

// Stop stops a running execution.
func (a *Account) Stop(ctx context.Context, arn, cause string) error {
	return a.StopWith(ctx, arn, "", cause)
}

// StopWith also gives the stop an error's name.
func (a *Account) StopWith(ctx context.Context, arn string, name failure.Name, cause string) error {
	stop := &sfn.StopExecutionInput{ExecutionArn: &arn, Error: new(string(name)), Cause: &cause}
	_, err := sfn.NewFromConfig(a.config).StopExecution(ctx, stop)
	return err
}

// Redrive redrives a failed execution.
func (a *Account) Redrive(ctx context.Context, arn string) error {
	_, err := sfn.NewFromConfig(a.config).RedriveExecution(ctx, &sfn.RedriveExecutionInput{ExecutionArn: &arn})
	return err
}

// History returns the end of an execution's history, oldest first, from the latest event that is far enough back.
func (a *Account) History(
	ctx context.Context, arn string, pageSize int32, farEnough func(types.HistoryEvent) bool,
) (events []types.HistoryEvent, err error) {
	input := &sfn.GetExecutionHistoryInput{ExecutionArn: &arn, ReverseOrder: true, MaxResults: pageSize}
	for pages := sfn.NewGetExecutionHistoryPaginator(sfn.NewFromConfig(a.config), input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		if last := slices.IndexFunc(page.Events, farEnough); last >= 0 {
			events = append(events, page.Events[:last+1]...)
			break
		}
		events = append(events, page.Events...)
	}
	slices.Reverse(events)
	return events, nil
}

// Definition returns the one with which a state machine now starts its executions.
func (a *Account) Definition(ctx context.Context, stateMachineARN string) (string, error) {
	output, err := sfn.NewFromConfig(a.config).DescribeStateMachine(ctx, &sfn.DescribeStateMachineInput{StateMachineArn: &stateMachineARN})
	if err != nil {
		return "", err
	}
	return aws.ToString(output.Definition), nil
}
