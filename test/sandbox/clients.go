package sandbox

import (
	"context"
	"os"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
)

// Env returns the variables, as KEY=VALUE, that point kubectl, the AWS CLI and drainctl at the
// sandbox as its administrator.
func (s *Sandbox) Env() []string {
	credentials := s.Account.AdminCredentials()
	env := []string{
		"KUBECONFIG=" + s.Cluster.Kubeconfig,
		"AWS_ENDPOINT_URL=" + s.Endpoint,
		"AWS_REGION=" + account.Region,
		"AWS_DEFAULT_REGION=" + account.Region,
		"AWS_ACCESS_KEY_ID=" + credentials.AccessKeyID,
		"AWS_SECRET_ACCESS_KEY=" + credentials.SecretAccessKey,
		"AWS_SESSION_TOKEN=",
		"AWS_EC2_METADATA_DISABLED=true",
		"AWS_PAGER=",
	}
	if s.Stack != nil {
		env = append(env, "STATE_MACHINE_ARN="+s.StateMachineARN())
	}
	return env
}

// Environ is a whole environment for a program that is to reach the sandbox and no real account.
func (s *Sandbox) Environ() []string { return append(awayFromAWS(), s.Env()...) }

// awayFromAWS is this process's environment without any way to the user's own account.
func awayFromAWS() []string {
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "AWS_") || strings.HasPrefix(variable, "AMAZON_")
	})
	return append(env, "AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE="+os.DevNull, "AWS_SHARED_CREDENTIALS_FILE="+os.DevNull)
}

// AWSConfig configures an SDK client as the account's administrator.
func (s *Sandbox) AWSConfig() aws.Config {
	admin := s.Account.AdminCredentials()
	return aws.Config{
		Region:       account.Region,
		BaseEndpoint: &s.Endpoint,
		HTTPClient:   cloud.WholeAnswers(s.server.Client()),
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: admin.AccessKeyID, SecretAccessKey: admin.SecretAccessKey}, nil
		}),
	}
}

// ScaleIn asks the Auto Scaling API to terminate an instance and not replace it.
func (s *Sandbox) ScaleIn(ctx context.Context, instanceID string) error {
	_, err := autoscaling.NewFromConfig(s.AWSConfig()).TerminateInstanceInAutoScalingGroup(ctx,
		&autoscaling.TerminateInstanceInAutoScalingGroupInput{InstanceId: &instanceID, ShouldDecrementDesiredCapacity: new(true)})
	return err
}
