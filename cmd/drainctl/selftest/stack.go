package selftest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/lambda"
	"github.com/aws/aws-sdk-go-v2/service/sfn"
	"github.com/aws/aws-sdk-go-v2/service/sfn/types"

	"github.com/nodedrainer/node-drainer/cmd/drainctl/evidence"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/doctor"
	"github.com/nodedrainer/node-drainer/internal/failure"
)

func (r *run) checkDoctor(ctx context.Context) error {
	err := r.AWS.Invoke(ctx, r.function("doctor"), doctor.Question{Scope: doctor.Everything}, &r.examined)
	// The heading has the stack's version, which only this answer tells.
	r.report.StackVersion = r.examined.Version
	r.Operator.Show(r.report.Heading()...)
	if len(r.examined.LetIn) > 0 {
		r.judge(signIn, true, "the doctor function signed in to %s", strings.Join(r.examined.LetIn, ", "))
	}
	for _, check := range r.examined.Checks {
		switch {
		case check.Fix != "":
			r.tell(evidence.Failed, check.Subject, check.Finding, check.Fix)
		case check.Advice != "":
			r.tell(evidence.Warned, check.Subject, check.Finding, check.Advice)
		default:
			r.tell(evidence.Passed, check.Subject, check.Finding, "")
		}
		if strings.HasPrefix(check.Finding, string(failure.RoleNotMapped)) || strings.Contains(check.Finding, "refused sts:AssumeRole") {
			r.judge(signIn, false, "%s", check.Finding)
		}
	}
	return err
}

func (r *run) checkDefinitions(ctx context.Context) error {
	machines := []string{r.StateMachineARN, config.CampaignName(r.StateMachineARN), config.NoticeName(r.StateMachineARN)}
	if r.Launch.Enabled {
		machines = append(machines, config.LaunchName(r.StateMachineARN))
	}
	var valid []string
	for _, arn := range machines {
		name := arn[strings.LastIndex(arn, ":")+1:]
		err := r.validate(ctx, name, arn)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			r.fail(name, err)
		} else {
			valid = append(valid, name)
		}
	}
	if len(valid) == len(machines) {
		r.judge(validDefinitions, true, "ValidateStateMachineDefinition answered OK for %s", strings.Join(valid, ", "))
	}
	return nil
}

func (r *run) validate(ctx context.Context, name, arn string) error {
	client := sfn.NewFromConfig(r.AWS.Config())
	machine, err := client.DescribeStateMachine(ctx, &sfn.DescribeStateMachineInput{StateMachineArn: &arn})
	if err != nil {
		return err
	}
	if at, dated := awsmiddleware.GetServerTime(machine.ResultMetadata); dated {
		r.skew = time.Until(at)
	}
	verdict, err := client.ValidateStateMachineDefinition(ctx, &sfn.ValidateStateMachineDefinitionInput{
		Definition: machine.Definition, Severity: types.ValidateStateMachineDefinitionSeverityWarning,
	})
	if err != nil {
		return err
	}
	var said []string
	for _, d := range verdict.Diagnostics {
		said = append(said, strings.TrimSuffix(aws.ToString(d.Code)+": "+aws.ToString(d.Message)+" at "+aws.ToString(d.Location), " at "))
	}
	diagnostics := strings.Join(said[:min(len(said), 5)], "; ")
	// AWS may add diagnostics at any time, and says to rely on the result alone.
	switch {
	case verdict.Result != types.ValidateStateMachineDefinitionResultCodeOk:
		r.judge(validDefinitions, false, "%s: %s", name, diagnostics)
		return fault{"Step Functions finds its definition invalid: " + diagnostics, "undo any edit by hand, or else report this as a bug"}
	case len(said) > 0:
		r.tell(evidence.Warned, name, "Step Functions finds its definition valid, and warns: "+diagnostics, "")
	default:
		r.tell(evidence.Passed, name, "Step Functions finds its definition valid", "")
	}
	return nil
}

// enoughConcurrency lets the steps of a wave of spot notices run side by side.
const enoughConcurrency = 100

func (r *run) checkConcurrency(ctx context.Context) error {
	account, err := lambda.NewFromConfig(r.AWS.Config()).GetAccountSettings(ctx, &lambda.GetAccountSettingsInput{})
	if err != nil {
		return err
	}
	if account.AccountLimit == nil || account.AccountLimit.UnreservedConcurrentExecutions == nil {
		return fault{what: "Lambda did not tell the account's concurrency"}
	}
	free := *account.AccountLimit.UnreservedConcurrentExecutions
	finding := fmt.Sprintf("Lambda lets %d functions run at once", free)
	r.judge(concurrency, free >= enoughConcurrency, "%s", finding)
	if free < enoughConcurrency {
		r.tell(evidence.Warned, "", finding+", so many drains at once are slowed", "raise Lambda's quota of concurrent executions")
		return nil
	}
	r.pass("%s", finding)
	return nil
}

// lacks returns the doctor's warning that the cluster does not grant what a setting needs in every namespace, if there is one.
func (r *run) lacks(setting string) (doctor.Check, bool) {
	i := slices.IndexFunc(r.examined.Checks, func(check doctor.Check) bool {
		return check.Topic == doctor.Topic{Kind: doctor.Cluster, Name: r.own.Cluster} && strings.Contains(check.Finding, setting)
	})
	if i < 0 {
		return doctor.Check{}, false
	}
	return r.examined.Checks[i], true
}
