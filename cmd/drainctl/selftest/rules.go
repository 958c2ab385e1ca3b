package selftest

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge/types"

	"github.com/nodedrainer/node-drainer/cmd/drainctl/evidence"
	"github.com/nodedrainer/node-drainer/internal/display"
)

type rule = *eventbridge.DescribeRuleOutput

func (r *run) checkRules(ctx context.Context) error {
	client, matched, whole := eventbridge.NewFromConfig(r.AWS.Config()), 0, true
	for _, l := range listenersOf(r.Deployment) {
		rules, err := rulesOf(ctx, client, l.arn)
		if err != nil {
			return err
		}
		lacks, err := r.whatIsLost(ctx, client, l, rules)
		if err != nil {
			return err
		}
		if len(lacks) > 0 {
			whole = false
			r.fail(l.name(), fault{strings.Join(lacks, "; "),
				"enable the rule, or undo the edit by hand, which a deploy does not repair: CloudFormation's drift detection shows it"})
			continue
		}
		var gets []string
		if len(l.samples) > 0 {
			gets = append(gets, fmt.Sprintf("gets each of %d kinds of event", len(l.samples)))
		}
		if l.every != "" {
			gets = append(gets, "runs every "+strings.TrimPrefix(l.every, "1 "))
		}
		matched += len(l.samples)
		r.tell(evidence.Passed, l.name(), strings.Join(gets, ", and "), "")
	}
	if whole {
		r.judge(eventPatterns, true, "TestEventPattern matched %s", display.Count(matched, "sample"))
	}
	return nil
}

// rulesOf finds rules by their target, since CloudFormation chooses their names.
func rulesOf(ctx context.Context, client *eventbridge.Client, target string) (rules []rule, err error) {
	for input := (&eventbridge.ListRuleNamesByTargetInput{TargetArn: &target}); ; {
		page, err := client.ListRuleNamesByTarget(ctx, input)
		if err != nil {
			return nil, err
		}
		for _, name := range page.RuleNames {
			found, err := client.DescribeRule(ctx, &eventbridge.DescribeRuleInput{Name: &name})
			if err != nil {
				return nil, err
			}
			rules = append(rules, found)
		}
		if aws.ToString(page.NextToken) == "" {
			return rules, nil
		}
		input.NextToken = page.NextToken
	}
}

// whatIsLost says what would not reach a listener, and why.
func (r *run) whatIsLost(ctx context.Context, client *eventbridge.Client, l listener, rules []rule) (lacks []string, err error) {
	var causes []string
	lost := map[string][]string{}
	need := func(what string, matching []rule) {
		if cause := whyUndelivered(matching, rules); cause != "" {
			causes, lost[cause] = append(causes, cause), append(lost[cause], what)
		}
	}
	for _, s := range l.samples {
		matching, err := r.matching(ctx, client, s, rules)
		if err != nil {
			return nil, err
		}
		if len(matching) == 0 {
			r.judge(eventPatterns, false, "no rule of %s matches %s", l.name(), s.name)
		}
		need(s.name, matching)
	}
	if l.every != "" {
		need("its scheduled call", slices.DeleteFunc(slices.Clone(rules), func(found rule) bool {
			return aws.ToString(found.ScheduleExpression) != "rate("+l.every+")"
		}))
	}
	slices.Sort(causes)
	for _, cause := range slices.Compact(causes) {
		lacks = append(lacks, "does not get "+strings.Join(lost[cause], ", ")+": "+cause)
	}
	return lacks, nil
}

// matching stops at the first rule that delivers the sample.
func (r *run) matching(ctx context.Context, client *eventbridge.Client, s sample, rules []rule) (matching []rule, err error) {
	for _, candidate := range rules {
		if aws.ToString(candidate.EventPattern) == "" || slices.ContainsFunc(matching, enabled) {
			continue
		}
		test := &eventbridge.TestEventPatternInput{Event: new(s.in(r.Deployment)), EventPattern: candidate.EventPattern}
		answer, err := client.TestEventPattern(ctx, test)
		if err != nil {
			return nil, err
		}
		if answer.Result {
			matching = append(matching, candidate)
		}
	}
	return matching, nil
}

func enabled(found rule) bool { return found.State != types.RuleStateDisabled }

// whyUndelivered returns "" if one of the matching rules delivers.
func whyUndelivered(matching, all []rule) string {
	var names []string
	for _, found := range all {
		names = append(names, aws.ToString(found.Name))
	}
	switch {
	case slices.ContainsFunc(matching, enabled):
		return ""
	case len(matching) > 0:
		return "rule " + aws.ToString(matching[0].Name) + " is disabled"
	case len(all) == 0:
		return "no rule has it as a target"
	default:
		return "none of its rules matches (" + strings.Join(names, ", ") + ")"
	}
}
