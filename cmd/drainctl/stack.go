package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/doctor"
	"github.com/nodedrainer/node-drainer/internal/failure"
)

const (
	defaultStack    = "node-drainer"
	envStateMachine = "STATE_MACHINE_ARN"
	signInAdvice    = "sign in (`aws sso login`, `aws configure`), or choose a profile with --profile"
)

// stack is a deployment and the operator's way to it. Its settings are the defaults until
// readSettings is called.
type stack struct {
	config.Deployment
	aws *cloud.Account
	// caller is the operator, as in assumed-role/Admin/alex.
	caller string
}

// stackWork is that of a command which needs the deployment.
type stackWork func(ctx context.Context, s *stack, args []string) error

// onStack makes a command of it.
func (c *cli) onStack(work stackWork) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		s, err := c.findStack(command.Context())
		if err != nil {
			return err
		}
		return s.explain(work(command.Context(), s, args))
	}
}

// findStack does not ask whether the stack exists: each command's first call tells.
func (c *cli) findStack(ctx context.Context) (*stack, error) {
	wanted, err := c.wantedStack()
	if err != nil {
		return nil, err
	}
	// The SDK's own warnings would go to the terminal past the printer.
	account, err := cloud.Open(ctx,
		awsconfig.WithRegion(wanted.Region), awsconfig.WithSharedConfigProfile(c.profile), awsconfig.WithLogger(logging.Nop{}))
	if err != nil {
		return nil, fmt.Errorf("%w: check --profile, AWS_PROFILE and ~/.aws/config", err)
	}
	region := account.Config().Region
	if region == "" {
		return nil, errors.New("no AWS region is set: pass --region, or set AWS_REGION")
	}
	caller, err := whoAmI(ctx, account)
	if err != nil {
		return nil, err
	}
	// Auto Scaling's calls name no account, so they would go to the wrong one.
	if wanted.Account != "" && wanted.Account != caller.AccountID {
		return nil, fmt.Errorf("%s is in account %s, and your credentials are for %s: pass --profile or --stack",
			envStateMachine, wanted.Account, caller.AccountID)
	}
	machine := caller
	machine.Service, machine.Region, machine.Resource = "states", region, "stateMachine:"+wanted.Name
	deployment, err := config.At(machine.String())
	return &stack{deployment, account, caller.Resource}, err
}

// wantedStack returns as much of the deployment as the flags and the environment say.
func (c *cli) wantedStack() (config.Deployment, error) {
	machine := os.Getenv(envStateMachine)
	if c.stackName != "" || machine == "" {
		name := cmp.Or(c.stackName, defaultStack)
		if err := config.CheckName(name); err != nil {
			return config.Deployment{}, misuse("--stack: %w", err)
		}
		return config.Deployment{Name: name, Region: c.region}, nil
	}
	wanted, err := config.At(machine)
	if err != nil {
		return wanted, misuse("%s: %w: unset it, or pass --stack", envStateMachine, err)
	}
	if c.region != "" && c.region != wanted.Region {
		return wanted, misuse("%s is in %s, not in %s: pass --stack as well", envStateMachine, wanted.Region, c.region)
	}
	return wanted, nil
}

func whoAmI(ctx context.Context, account *cloud.Account) (arn.ARN, error) {
	if _, err := account.Config().Credentials.Retrieve(ctx); err != nil {
		return arn.ARN{}, fmt.Errorf("no AWS credentials: %s (%w)", signInAdvice, err)
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	identity, err := sts.NewFromConfig(account.Config()).GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
	if answer, answered := errors.AsType[smithy.APIError](err); answered && answer.ErrorFault() != smithy.FaultServer {
		return arn.ARN{}, fmt.Errorf("AWS refused your credentials (%s: %s): %s", answer.ErrorCode(), answer.ErrorMessage(), signInAdvice)
	} else if err != nil {
		return arn.ARN{}, fmt.Errorf("AWS does not answer in %s: check the region's name and your network (%w)", account.Config().Region, err)
	}
	return arn.Parse(aws.ToString(identity.Arn))
}

// patient rides out the low rate limits of calls such as Step Functions' reads.
func (s *stack) patient() *cloud.Account { return s.aws.WithAttempts(8) }

func (s *stack) String() string {
	return fmt.Sprintf("stack %s in %s of account %s", s.Name, s.Region, s.Account)
}

func (s *stack) askDoctor(ctx context.Context, scope doctor.Scope, instances ...string) (doctor.Report, error) {
	report := doctor.Report{Settings: config.Defaults()}
	err := s.aws.Invoke(ctx, config.FunctionName(s.Name, "doctor"), doctor.Question{Scope: scope, Instances: instances}, &report)
	return report, err
}

// readSettings fetches the deployed settings, for which no cluster has to answer.
func (s *stack) readSettings(ctx context.Context) error {
	report, err := s.askDoctor(ctx, doctor.SettingsOnly)
	if err == nil {
		s.Settings = report.Settings
	}
	return err
}

// readEverything is readSettings with all of doctor's checks.
func (s *stack) readEverything(ctx context.Context) (doctor.Report, error) {
	report, err := s.askDoctor(ctx, doctor.Everything)
	if err == nil {
		s.Settings = report.Settings
	}
	return report, err
}

// explain gives an SDK error the way out for an operator. cloud.Explain's advice is for the functions.
func (s *stack) explain(err error) error {
	if _, isCall := errors.AsType[*smithy.OperationError](err); !isCall {
		return err
	}
	problem := failure.Of(cloud.Explain(err))
	switch code := errorCode(err); {
	case code == "StateMachineDoesNotExist" || code == "ResourceNotFoundException":
		return fmt.Errorf("there is no %s: check --stack, --region and --profile, or deploy it", s)
	case problem.Name == failure.IAMPermissionMissing:
		return fmt.Errorf("%s: allow that action to your own identity", problem.What)
	case code == "":
		return fmt.Errorf("%s: check your network", problem.What)
	default:
		return errors.New(problem.What)
	}
}

// errorCode returns the code of an answer from AWS, or "".
func errorCode(err error) string {
	if answer, answered := errors.AsType[smithy.APIError](err); answered {
		return answer.ErrorCode()
	}
	return ""
}

const (
	pollEvery = time.Second
	// pollPatience outlasts a change of network, and the moment for which a new execution is unknown.
	pollPatience = 30 * time.Second
)

// poll calls look until it is done. A fault of AWS or of the network ends that only if it lasts.
func poll(ctx context.Context, every time.Duration, look func() (done bool, err error)) error {
	workedAt := time.Now()
	return wait.PollUntilContextCancel(ctx, every, true, func(context.Context) (bool, error) {
		done, err := look()
		if err == nil {
			workedAt = time.Now()
		} else if mayPass(err) && time.Since(workedAt) <= pollPatience {
			return false, nil
		}
		return done, err
	})
}

func mayPass(err error) bool {
	_, isCall := errors.AsType[*smithy.OperationError](err)
	return isCall && errorCode(err) != "ResourceNotFoundException" && failure.Of(cloud.Explain(err)).Name == failure.ServiceUnavailable
}
