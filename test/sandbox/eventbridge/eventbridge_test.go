package eventbridge

import (
	"errors"
	"slices"
	"testing"

	"github.com/nodedrainer/node-drainer/test/sandbox/account/iam"
)

// recorder admits only the function "f", and notes what reaches it or the dead-letter queue.
type recorder chan string

func (recorder) Permits(function, _, _ string) bool { return function == ":function:f" }

func (r recorder) InvokeAsync(_ string, payload []byte) (<-chan struct{}, error) {
	r <- string(payload)
	done := make(chan struct{})
	close(done)
	return done, nil
}

func (r recorder) drain() (all []string) {
	for len(r) > 0 {
		all = append(all, <-r)
	}
	return all
}

func newBus(t *testing.T, rule Rule) (*Bus, recorder) {
	r := make(recorder, 10)
	bus := New(Options{Lambda: r, ClockOff: true, DeadLetter: func(_, _, _ string, attributes map[string]string) { r <- attributes["ERROR_CODE"] }})
	t.Cleanup(bus.Close)
	rule.ARN = "arn:aws:events:us-east-1:111122223333:rule/r"
	if err := bus.PutRule(rule); err != nil {
		t.Fatal(err)
	}
	return bus, r
}

func TestPatterns(t *testing.T) {
	const event = `{"source":"aws.ec2","tags":["a","b"],"detail":{"n":1,"none":null,"items":[{"id":"x"},{"id":"y"}]}}`
	for pattern, want := range map[string]bool{
		`{"source":["other","aws.ec2"]}`:                      true,
		`{"source":["AWS.EC2"]}`:                              false,
		`{"source":["aws.ec2"],"tags":["c"]}`:                 false,
		`{"tags":["b"]}`:                                      true,
		`{"detail":{"n":[1],"none":[null]}}`:                  true,
		`{"detail":{"n":["1"]}}`:                              false,
		`{"detail":{"items":{"id":["y"]}}}`:                   true,
		`{"source":[{"prefix":"aws."}]}`:                      true,
		`{"source":[{"anything-but":["a","aws.ec2"]}]}`:       false,
		`{"source":[{"anything-but":{"prefix":"my."}}]}`:      true,
		`{"absent":[{"anything-but":"a"}]}`:                   false,
		`{"absent":{"deep":[{"exists":false}]}}`:              true,
		`{"detail":[{"exists":true}]}`:                        false,
		`{"$or":[{"source":["other"]},{"detail":{"n":[1]}}]}`: true,
	} {
		bus, _ := newBus(t, Rule{Pattern: pattern})
		if err := bus.Put([]byte(event)); err != nil {
			t.Fatal(err)
		}
		if got := len(bus.Records()[0].Rules) == 1; got != want {
			t.Errorf("%s: matched %v", pattern, got)
		}
	}
}

func TestBadRulesAreRefused(t *testing.T) {
	for _, rule := range []Rule{
		{}, {Pattern: `{}`}, {Pattern: `{"a":"b"}`}, {Pattern: `{"a":[]}`}, {Pattern: `{"a":[{"like":"b"}]}`},
		{Schedule: "rate(1 minutes)"}, {Schedule: "rate(30 seconds)"},
	} {
		if New(Options{}).PutRule(rule) == nil {
			t.Errorf("accepted %+v", rule)
		}
	}
}

func TestDelivery(t *testing.T) {
	const event = `{"a":1}`
	policy, err := iam.Parse([]byte(`{"Version":"2012-10-17","Statement":[
		{"Effect":"Deny","Action":"sqs:*","Principal":{"AWS":"*"},"Resource":"*","Condition":{"Bool":{"aws:SecureTransport":"false"}}},
		{"Effect":"Allow","Action":"sqs:SendMessage","Principal":{"AWS":"events.amazonaws.com"},"Resource":"*",
			"Condition":{"ArnEquals":{"aws:SourceArn":"arn:aws:events:us-east-1:111122223333:rule/r"}}}]}`))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		function, queue string
		fault           Fault
		want            []string
	}{
		{"f", "", Fault{}, []string{event}},
		{"f", "", Fault{Double: true}, []string{event, event}},
		{"f", "", Fault{Drop: true}, nil},
		{"unpermitted", "closed", Fault{}, nil},
		{"unpermitted", "open", Fault{}, []string{"NO_PERMISSIONS"}},
	} {
		bus, r := newBus(t, Rule{Pattern: `{"a":[1]}`, Targets: []Target{{ARN: ":function:" + c.function, DeadLetterARN: c.queue}}})
		bus.SetQueuePolicy("open", policy)
		bus.SetFault(func([]byte) Fault { return c.fault })
		err := bus.PutAndWait(t.Context(), []byte(event))
		if got := r.drain(); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%+v: got %v, %v", c, got, err)
		}
	}
}

// machines lets only the role "starter" start an execution, and knows only the state machine "m".
type machines struct {
	Account
	recorder
}

func (machines) Allowed(role, action, _ string) bool {
	return role == "starter" && action == "states:StartExecution"
}

func (m machines) Start(arn, _, input string) (string, error) {
	if arn != ":stateMachine:m" {
		return "", errors.New("it does not exist")
	}
	m.recorder <- input
	return "", nil
}

func TestAStateMachineIsStartedInTheTargetsRole(t *testing.T) {
	const event = `{"a":1}`
	policy, err := iam.Parse([]byte(`{"Statement":[{"Effect":"Allow","Principal":"*","Action":"sqs:SendMessage","Resource":"*"}]}`))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ machine, role, want string }{
		{"m", "starter", event}, {"m", "other", "NO_PERMISSIONS"}, {"gone", "starter", "NO_RESOURCE"},
	} {
		bus, r := newBus(t, Rule{Pattern: `{"a":[1]}`, Targets: []Target{{ARN: ":stateMachine:" + c.machine, Role: c.role, DeadLetterARN: "q"}}})
		bus.opts.Account, bus.opts.StateMachines = machines{recorder: r}, machines{recorder: r}
		bus.SetQueuePolicy("q", policy)
		err := bus.PutAndWait(t.Context(), []byte(event))
		if got := r.drain(); err != nil || !slices.Equal(got, []string{c.want}) {
			t.Errorf("%+v: got %v, %v", c, got, err)
		}
	}
}

func TestFireSchedules(t *testing.T) {
	bus, r := newBus(t, Rule{Schedule: "rate(5 minutes)", Targets: []Target{{ARN: ":function:f", Input: `"tick"`}}})
	err := bus.FireSchedules(t.Context())
	if got := r.drain(); err != nil || !slices.Equal(got, []string{`"tick"`}) {
		t.Errorf("got %v, %v", got, err)
	}
	if bus.FireSchedules(t.Context(), "unknown") == nil {
		t.Error("fired a rule that does not exist")
	}
}
