package stepfunctions

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sfn"
	"github.com/aws/aws-sdk-go-v2/service/sfn/types"

	"github.com/nodedrainer/node-drainer/test/sandbox/lambda"
)

const (
	machineARN = "arn:aws:states:us-east-1:111122223333:stateMachine:m"
	task       = `"Type":"Task","Resource":"arn:aws:lambda:us-east-1:111122223333:function:f"`
)

// handler is both the function and an account that allows all but the function "forbidden".
type handler func(ctx context.Context, payload string) lambda.Result

func (h handler) Invoke(ctx context.Context, _ string, payload []byte) (lambda.Result, error) {
	return h(ctx, string(payload)), nil
}
func (handler) Authorize(*http.Request, string, string) error { return nil }
func (handler) Allowed(_, _, function string) bool            { return !strings.HasSuffix(function, "forbidden") }

func echo(_ context.Context, payload string) lambda.Result {
	return lambda.Result{Payload: []byte(payload)}
}

func broken(context.Context, string) lambda.Result {
	return lambda.Result{Failed: true, ErrorType: "Broken", Payload: []byte(`{"errorType":"Broken"}`)}
}

func hang(ctx context.Context, _ string) lambda.Result {
	<-ctx.Done()
	return lambda.Result{}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func define(t *testing.T, s *Service, states string) {
	t.Helper()
	if err := s.PutStateMachine(StateMachine{Name: "m", ARN: machineARN, Definition: `{"StartAt":"A","States":{` + states + `}}`}); err != nil {
		t.Fatal(err)
	}
}

func newService(t *testing.T, h handler, states string) *Service {
	node, err := exec.LookPath(must(filepath.Abs("../../../.tools/conda/bin/node")))
	if err != nil {
		t.Fatalf("run make sandbox first: %v", err)
	}
	s := New(Options{Account: h, Lambda: h, Node: node, PackageDir: "../.."})
	t.Cleanup(s.Close)
	define(t, s, states)
	return s
}

func TestStates(t *testing.T) {
	const catchAll = `"Catch":[{"ErrorEquals":["States.ALL"],"ResultPath":null,"Next":"Z"}],"End":true},"Z":{"Type":"Succeed"}`
	const choices = `"Default":"No"},"Yes":{"Type":"Pass","Result":"yes","End":true},"No":{"Type":"Pass","Result":"no","End":true}`
	for _, c := range []struct {
		name                string
		function            handler
		states              string
		want                string // The output or the error.
		events, transitions int
	}{
		{"a task keeps key order", echo, `"A":{` + task + `,"ResultPath":"$","End":true}`, `{"z":0,"a":"1"}`, 7, 3},
		{"context", echo, `"A":{` + task + `,"Next":"B"},"B":{"Type":"Pass","Parameters":{"n.$":"$$.Execution.Name","r.$":"$$.Execution.RedriveCount"},"Next":"C"},
			"C":{"Type":"Pass","Parameters":{"was.$":"$","z.$":"$$.Execution.Input.z"},"End":true}`, `{"was":{"n":"x","r":0},"z":0}`, 11, 5},
		{"a wait of zero", nil, `"A":{"Type":"Wait","SecondsPath":"$.z","End":true}`, `{"z":0,"a":"1"}`, 4, 3},
		{"not present", nil, `"A":{"Type":"Choice","Choices":[{"Variable":"$.b","IsPresent":false,"Next":"Yes"}],` + choices, `"yes"`, 6, 4},
		{"a string is no number", nil, `"A":{"Type":"Choice","Choices":[{"Variable":"$.a","NumericGreaterThan":0,"Next":"Yes"}],` + choices, `"no"`, 6, 4},
		{"retry, then catch", broken, `"A":{` + task + `,"End":true,
			"Retry":[{"ErrorEquals":["Broken"],"MaxAttempts":2,"IntervalSeconds":3600,"MaxDelaySeconds":1,"JitterStrategy":"FULL"}],
			"Catch":[{"ErrorEquals":["Other"],"Next":"A"},{"ErrorEquals":["Broken"],"ResultPath":"$.error","Next":"Z"}]},"Z":{"Type":"Succeed"}`,
			`{"z":0,"a":"1","error":{"Error":"Broken","Cause":"{\"errorType\":\"Broken\"}"}}`, 15, 6},
		{"a catch that drops the error", broken, `"A":{` + task + `,` + catchAll, `{"z":0,"a":"1"}`, 9, 4},
		{"a missing path is not caught", echo, `"A":{` + task + `,"Parameters":{"b.$":"$.b"},` + catchAll, "States.Runtime", 3, 3},
		{"too much data is not caught", func(ctx context.Context, _ string) lambda.Result {
			return echo(ctx, `"`+strings.Repeat("x", maxDataBytes)+`"`)
		}, `"A":{` + task + `,` + catchAll, "States.DataLimitExceeded", 5, 3},
		{"timeout", hang, `"A":{` + task + `,"TimeoutSeconds":1,"End":true}`, "States.Timeout", 6, 3},
		{"the role may not invoke", echo, `"A":{"Type":"Task","Resource":":function:forbidden","End":true}`, "Lambda.AWSLambdaException", 6, 3},
		{"the history fills up", echo, `"A":{` + task + `,"Next":"A"}`, "States.Runtime", maxHistoryEvents, 5002},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			s := newService(t, c.function, c.states)
			e := must(s.Wait(t.Context(), must(s.Start(machineARN, "x", `{"z":0,"a":"1"}`))))
			if got := e.Output + e.Error; got != c.want || len(e.History) != c.events || e.Transitions != c.transitions {
				t.Errorf("got %s (%s), %d events, %d transitions; want %s, %d, %d", got, e.Cause, len(e.History), e.Transitions, c.want, c.events, c.transitions)
			}
		})
	}
}

func TestRedriveResumesTheOldDefinition(t *testing.T) {
	for stale, seen := range map[bool]int{false: 1, true: 0} {
		var calls atomic.Int32
		step := task + `,"Parameters":{"in.$":"$","count.$":"$$.Execution.RedriveCount"}`
		s := newService(t, func(ctx context.Context, payload string) lambda.Result {
			if calls.Add(1) == 1 {
				return broken(ctx, payload)
			}
			return echo(ctx, payload)
		}, `"A":{"Type":"Pass","Result":"a","Next":"B"},"B":{`+step+`,"Next":"C"},"C":{`+step+`,"End":true}`)
		s.SetStaleRedriveCount(stale)
		arn := must(s.Start(machineARN, "", ""))
		if e := must(s.Wait(t.Context(), arn)); e.Status != Failed || e.Cause != `{"errorType":"Broken"}` {
			t.Fatalf("%s: %s", e.Status, e.Cause)
		}
		define(t, s, `"A":{"Type":"Fail"}`)
		if err := s.Redrive(arn); err != nil {
			t.Fatal(err)
		}
		if e, want := must(s.Wait(t.Context(), arn)), fmt.Sprintf(`{"in":{"in":"a","count":%d},"count":1}`, seen); e.Output != want || e.Error != "" {
			t.Errorf("got %s%s, want %s", e.Output, e.Error, want)
		}
		if s.Redrive(arn) == nil {
			t.Error("a success was redriven")
		}
	}
}

func TestAPI(t *testing.T) {
	ctx := t.Context()
	s := newService(t, nil, `"A":{"Type":"Wait","Seconds":3600,"End":true}`)
	entered := make(chan Visit, 2)
	defer s.Subscribe(func(c Change) {
		if c.Kind == StateEntered {
			entered <- c.State
		}
	})()
	server := httptest.NewServer(s)
	defer server.Close()
	client := sfn.New(sfn.Options{BaseEndpoint: &server.URL, Region: "us-east-1", Credentials: aws.AnonymousCredentials{}})
	start := func(name, input string) (*sfn.StartExecutionOutput, error) {
		return client.StartExecution(ctx, &sfn.StartExecutionInput{StateMachineArn: aws.String(machineARN), Name: &name, Input: &input})
	}

	arn := must(start("x", "1")).ExecutionArn
	must(start("x", "1"))
	if _, err := start("x", "2"); !errors.As(err, new(*types.ExecutionAlreadyExists)) {
		t.Errorf("the same name with other input: %v", err)
	}
	if _, err := start("a:b", "1"); !errors.As(err, new(*types.InvalidName)) {
		t.Errorf("a colon in the name: %v", err)
	}
	<-entered
	must(client.StopExecution(ctx, &sfn.StopExecutionInput{ExecutionArn: arn}))
	if _, err := start("x", "1"); !errors.As(err, new(*types.ExecutionAlreadyExists)) {
		t.Errorf("the name of a closed execution: %v", err)
	}
	if got := must(client.DescribeExecution(ctx, &sfn.DescribeExecutionInput{ExecutionArn: arn})); got.Status != Aborted || got.RedriveStatus != "REDRIVABLE" {
		t.Errorf("after a stop: %s, %s", got.Status, got.RedriveStatus)
	}
	must(client.RedriveExecution(ctx, &sfn.RedriveExecutionInput{ExecutionArn: arn}))
	if visit := <-entered; visit.Input != "1" {
		t.Errorf("the wait resumed with %s", visit.Input)
	}
	list := must(client.ListExecutions(ctx, &sfn.ListExecutionsInput{StateMachineArn: aws.String(machineARN), StatusFilter: Running}))
	if len(list.Executions) != 1 || *list.Executions[0].RedriveCount != 1 {
		t.Errorf("running: %+v", list.Executions)
	}

	var history []types.HistoryEventType
	pages := sfn.NewGetExecutionHistoryPaginator(client, &sfn.GetExecutionHistoryInput{ExecutionArn: arn, ReverseOrder: true, MaxResults: 2})
	for pages.HasMorePages() {
		for _, event := range must(pages.NextPage(ctx)).Events {
			history = append(history, event.Type)
		}
	}
	if want := "[WaitStateEntered ExecutionRedriven ExecutionAborted WaitStateEntered ExecutionStarted]"; fmt.Sprint(history) != want {
		t.Errorf("history %v, want %s", history, want)
	}
}
