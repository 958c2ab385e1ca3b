// Package cloud is what a drain does in AWS: Auto Scaling, EC2, ELB, Step Functions and EKS sign-in.
//
// Each method makes its own service client, which is cheap, so that a function links only the
// operations that it calls.
package cloud

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/smithy-go"

	"github.com/nodedrainer/node-drainer/internal/failure"
)

// Account makes calls in one account and region.
type Account struct{ config aws.Config }

// longestIdle is how old a connection may be and still get a call. Some of AWS's endpoints close one within seconds, which a
// frozen function does not see. Go measures this by the wall clock, so a freeze counts.
const longestIdle = 3 * time.Second

// Open reads credentials and region in the usual AWS ways.
func Open(ctx context.Context, options ...func(*awsconfig.LoadOptions) error) (*Account, error) {
	client := awshttp.NewBuildableClient().WithTimeout(time.Minute).
		WithDialerOptions(func(d *net.Dialer) { d.Timeout = 3 * time.Second }).
		WithTransportOptions(func(t *http.Transport) { t.IdleConnTimeout = longestIdle })
	config, err := awsconfig.LoadDefaultConfig(ctx, append(options, awsconfig.WithHTTPClient(client))...)
	if err != nil {
		return nil, fmt.Errorf("read the AWS configuration: %w", err)
	}
	// Frozen, it is shared as it is; otherwise every service client would open its own connections.
	if buildable, ok := config.HTTPClient.(*awshttp.BuildableClient); ok {
		config.HTTPClient = WholeAnswers(buildable.Freeze())
	}
	return (&Account{config}).WithAttempts(3), nil
}

// WithAttempts returns the account with another number of tries per call. The pauses between them
// stay short: the SDK's own would outlast a step.
func (a *Account) WithAttempts(attempts int) *Account {
	config := a.config.Copy()
	// A profile's max_attempts would win over the retryer, and repeat a call that must be made only once.
	config.RetryMaxAttempts = 0
	config.Retryer = func() aws.Retryer {
		return retry.NewStandard(func(o *retry.StandardOptions) { o.MaxAttempts, o.MaxBackoff = attempts, time.Second })
	}
	return &Account{config}
}

// Config returns the SDK's configuration, for calls that only one caller makes.
func (a *Account) Config() aws.Config { return a.config }

// iamPrefixes maps the SDK's service names to the prefixes of their IAM actions.
var iamPrefixes = map[string]string{
	"Auto Scaling": "autoscaling", "EC2": "ec2", "EKS": "eks", "STS": "sts", "SFN": "states", "SNS": "sns",
	"Elastic Load Balancing": "elasticloadbalancing", "Elastic Load Balancing v2": "elasticloadbalancing",
	"Secrets Manager": "secretsmanager", "Lambda": "lambda", "CloudWatch Logs": "logs", "SSM": "ssm", "EventBridge": "events",
	"CloudWatch": "cloudwatch",
}

// Explain names an SDK error that needs a person. Any other error is returned as it is.
func Explain(err error) error {
	call, isCall := errors.AsType[*smithy.OperationError](err)
	if _, named := errors.AsType[*failure.Failure](err); named || !isCall {
		return err
	}
	action := iamPrefixes[call.Service()] + ":" + call.Operation()
	if action == "lambda:Invoke" {
		action += "Function"
	}
	answer, answered := errors.AsType[smithy.APIError](err)
	switch {
	case Denied(err):
		return failure.New(failure.IAMPermissionMissing, "AWS refused "+action+": "+answer.ErrorMessage(),
			"allow "+action+" to that role: check permission boundaries, service control policies and the group's cluster tag, "+
				"and undo any edit of the role by hand, which a deploy does not repair")
	case !answered:
		endpoint := strings.Replace(iamPrefixes[call.Service()], "cloudwatch", "monitoring", 1)
		return failure.New(failure.ServiceUnavailable, action+" got no answer: "+call.Err.Error(),
			"if the functions run in a VPC, give their subnets NAT or an endpoint for "+endpoint)
	default:
		return failure.New(failure.ServiceUnavailable, fmt.Sprintf("%s failed with %s: %s", action, answer.ErrorCode(), answer.ErrorMessage()),
			"check AWS's health, and what else uses up this account's request rate")
	}
}

// Throttled reports whether AWS refused a call for its rate.
func Throttled(err error) bool {
	return retry.IsErrorThrottles(retry.DefaultThrottles).IsErrorThrottle(err).Bool()
}

// Denied reports whether IAM refused a call.
func Denied(err error) bool {
	return hasCode(err, "AccessDenied", "AccessDeniedException", "UnauthorizedOperation", "AuthorizationError")
}

// Invalid reports whether Auto Scaling refused a call for what it asks.
func Invalid(err error) bool { return hasCode(err, "ValidationError") }

// Unanswered reports whether a call failed without any answer from AWS.
func Unanswered(err error) bool {
	_, answered := errors.AsType[smithy.APIError](err)
	return err != nil && !answered
}

func hasCode(err error, codes ...string) bool {
	answer, answered := errors.AsType[smithy.APIError](err)
	return answered && slices.Contains(codes, answer.ErrorCode())
}
