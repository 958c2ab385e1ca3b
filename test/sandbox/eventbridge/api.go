package eventbridge

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/nodedrainer/node-drainer/test/sandbox/account"
)

// Account is what the bus needs of the account that it runs in.
type Account interface {
	AuthorizeWith(r *http.Request, action, resource string, keys map[string][]string) error
	Allowed(roleARN, action, resource string) bool
}

// parameters holds the input of every action. Each reads a few.
type parameters struct {
	Name, TargetArn, NextToken string
	Limit                      int
	Event, EventPattern        string
	Entries                    []Entry
}

type object = map[string]any

var actions = map[string]func(*Bus, parameters) (object, error){
	"ListRuleNamesByTarget": (*Bus).listRuleNamesByTarget,
	"DescribeRule":          (*Bus).describeRule,
	"PutEvents":             (*Bus).putEvents,
	"TestEventPattern":      (*Bus).testEventPattern,
}

func refusal(code, message string) error {
	return &account.Error{Status: http.StatusBadRequest, Code: code, Message: message}
}

// ServeHTTP serves PutEvents, and the reads of EventBridge's API.
func (b *Bus) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/x-amz-json-1.1")
	answer, err := b.serve(r)
	if err != nil {
		failure := &account.Error{Status: http.StatusInternalServerError, Code: "InternalException", Message: err.Error()}
		errors.As(err, &failure)
		w.WriteHeader(failure.Status)
		answer = object{"__type": failure.Code, "message": failure.Message}
	}
	_ = json.NewEncoder(w).Encode(answer) // The caller may have left.
}

func (b *Bus) serve(r *http.Request) (object, error) {
	name := strings.TrimPrefix(r.Header.Get("X-Amz-Target"), "AWSEvents.")
	action := actions[name]
	if action == nil {
		return nil, refusal("UnknownOperationException", "The sandbox's EventBridge has no "+name)
	}
	var p parameters
	if err := json.NewDecoder(r.Body).Decode(&p); err != nil {
		return nil, refusal("SerializationException", err.Error())
	}
	// The other two actions have no resource-level permissions.
	resource, keys := "*", map[string][]string{}
	switch name {
	case "PutEvents":
		resource = defaultBus
		for _, entry := range p.Entries {
			keys["events:source"] = append(keys["events:source"], entry.Source)
			keys["events:detail-type"] = append(keys["events:detail-type"], entry.DetailType)
		}
	case "DescribeRule":
		resource = "arn:aws:events:" + account.Region + ":" + account.ID + ":rule/" + p.Name
	}
	if err := b.opts.Account.AuthorizeWith(r, "events:"+name, resource, keys); err != nil {
		return nil, err
	}
	return action(b, p)
}

// listRuleNamesByTarget has short pages unless it is given a limit, since AWS promises no size.
func (b *Bus) listRuleNamesByTarget(p parameters) (object, error) {
	if p.TargetArn == "" || p.Limit < 0 || p.Limit > 100 {
		return nil, refusal("ValidationException", "TargetArn is required, and Limit must be from 1 to 100.")
	}
	names := []string{}
	for _, r := range b.Rules() {
		if r.Name >= p.NextToken && slices.ContainsFunc(r.Targets, func(t Target) bool { return t.ARN == p.TargetArn }) {
			names = append(names, r.Name)
		}
	}
	slices.Sort(names)
	if size := cmp.Or(p.Limit, 3); len(names) > size {
		return object{"RuleNames": names[:size], "NextToken": names[size]}, nil
	}
	return object{"RuleNames": names}, nil
}

func (b *Bus) describeRule(p parameters) (object, error) {
	rules := b.Rules()
	i := slices.IndexFunc(rules, func(r Rule) bool { return r.Name == p.Name })
	if i < 0 {
		return nil, refusal("ResourceNotFoundException", "Rule "+p.Name+" does not exist on EventBus default.")
	}
	r := rules[i]
	answer := object{"Name": r.Name, "Arn": r.ARN, "EventBusName": "default", "State": "ENABLED"}
	if r.Disabled {
		answer["State"] = "DISABLED"
	}
	for field, text := range map[string]string{"EventPattern": r.Pattern, "ScheduleExpression": r.Schedule} {
		if text != "" {
			answer[field] = text
		}
	}
	return answer, nil
}

func (*Bus) testEventPattern(p parameters) (object, error) {
	compiled, err := parsePattern(p.EventPattern)
	if err != nil {
		return nil, refusal("InvalidEventPatternException", "Event pattern is not valid. Reason: "+err.Error())
	}
	var fields object
	_ = json.Unmarshal([]byte(p.Event), &fields) // What is no object lacks the first field.
	for _, mandatory := range []string{"id", "account", "source", "time", "region", "resources", "detail-type"} {
		if fields[mandatory] == nil {
			return nil, refusal("ValidationException", "Parameter Event is not valid: it has no "+mandatory)
		}
	}
	return object{"Result": compiled.matches(fields)}, nil
}
