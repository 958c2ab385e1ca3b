package cloudformation

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/account/iam"
	"github.com/nodedrainer/node-drainer/test/sandbox/eventbridge"
	"github.com/nodedrainer/node-drainer/test/sandbox/lambda"
	"github.com/nodedrainer/node-drainer/test/sandbox/stepfunctions"
)

const maxEnvironmentBytes = 4096

// put creates a resource, or updates it if old is set.
func (s *Stack) put(r, old *Resource) error {
	cloud, p := s.cloud, r.Properties
	switch r.Type {
	case "AWS::IAM::Role", "AWS::IAM::Policy":
		return s.putRoles(r, old)
	case "AWS::Lambda::Function":
		return s.putFunction(r)
	case "AWS::Lambda::Permission":
		cloud.Lambda.AddPermission(r.name, lambda.Permission{Function: text(p, "FunctionName"), Principal: text(p, "Principal"), SourceARN: text(p, "SourceArn")})
	case "AWS::Lambda::EventInvokeConfig":
		defaults := lambda.DefaultAsyncConfig
		cloud.Lambda.SetAsyncConfig(text(p, "FunctionName"), lambda.AsyncConfig{
			Retries: number(p, "MaximumRetryAttempts", defaults.Retries),
			MaxAge:  time.Duration(number(p, "MaximumEventAgeInSeconds", int(defaults.MaxAge.Seconds()))) * time.Second,
		})
	case "AWS::StepFunctions::StateMachine":
		if err := s.checkTrust(text(p, "RoleArn"), "states.amazonaws.com", r.ARN()); err != nil {
			return err
		}
		return cloud.StepFunctions.PutStateMachine(stepfunctions.StateMachine{Name: r.name, ARN: r.ARN(), Role: text(p, "RoleArn"), Definition: definition(r)})
	case "AWS::Events::Rule":
		return cloud.Bus.PutRule(ruleOf(r))
	case "AWS::EKS::AccessEntry":
		if old != nil {
			s.remove(old)
		}
		return cloud.Account.CreateAccessEntry(text(p, "ClusterName"), text(p, "PrincipalArn"), account.Identity{Username: text(p, "Username"), Groups: texts(p, "KubernetesGroups")})
	case "AWS::Logs::LogGroup":
		if old == nil {
			return cloud.Account.CreateLogGroup(r.name)
		}
	case "AWS::EC2::SecurityGroupIngress":
		if old != nil {
			s.remove(old)
		}
		return cloud.Account.AuthorizeIngress(ingressOf(r))
	case "AWS::SNS::Topic":
		cloud.Account.CreateTopic(r.name)
	case "AWS::SNS::Subscription":
		if old == nil {
			cloud.Account.Subscribe(text(p, "TopicArn"))
		}
	case "AWS::SQS::Queue":
		cloud.Account.CreateQueue(r.name)
	case "AWS::SQS::QueuePolicy":
		policy, err := policyForServices(document(p, "PolicyDocument"))
		if err != nil {
			return err
		}
		s.setQueuePolicy(r, policy)
	}
	return nil
}

func (s *Stack) remove(r *Resource) {
	cloud, p := s.cloud, r.Properties
	switch r.Type {
	case "AWS::IAM::Role":
		cloud.Account.DeleteRole(r.ARN())
	case "AWS::IAM::Policy":
		_ = s.putRoles(nil, r) // What is left was accepted before.
	case "AWS::Lambda::Function":
		cloud.Lambda.DeleteFunction(r.name)
	case "AWS::Lambda::Permission":
		cloud.Lambda.RemovePermission(r.name)
	case "AWS::Lambda::EventInvokeConfig":
		cloud.Lambda.SetAsyncConfig(text(p, "FunctionName"), lambda.DefaultAsyncConfig)
	case "AWS::StepFunctions::StateMachine":
		cloud.StepFunctions.DeleteStateMachine(r.ARN())
	case "AWS::Events::Rule":
		cloud.Bus.DeleteRule(r.name)
	case "AWS::EKS::AccessEntry":
		cloud.Account.DeleteAccessEntry(text(p, "ClusterName"), text(p, "PrincipalArn"))
	case "AWS::Logs::LogGroup":
		cloud.Account.DeleteLogGroup(r.name)
	case "AWS::EC2::SecurityGroupIngress":
		cloud.Account.RevokeIngress(ingressOf(r))
	case "AWS::SNS::Topic":
		cloud.Account.DeleteTopic(r.ARN())
	case "AWS::SQS::Queue":
		cloud.Account.DeleteQueue(r.ARN())
	case "AWS::SQS::QueuePolicy":
		s.setQueuePolicy(r, iam.Policy{})
	}
}

func (s *Stack) setQueuePolicy(r *Resource, policy iam.Policy) {
	for _, url := range texts(r.Properties, "Queues") {
		s.cloud.Bus.SetQueuePolicy(s.id.arn("sqs", path.Base(url)), policy)
	}
}

func (s *Stack) putFunction(r *Resource) error {
	p := r.Properties
	if !slices.Equal(texts(p, "Architectures"), []string{"arm64"}) || !strings.HasPrefix(text(p, "Runtime"), "provided.") {
		return fmt.Errorf("the sandbox runs only provided runtimes on arm64, not %s on %v", text(p, "Runtime"), p["Architectures"])
	}
	environment := map[string]string{}
	variables, _ := field(p, "Environment", "Variables").(map[string]any)
	for name, value := range variables {
		environment[name] = text(value)
	}
	// Lambda measures the variables as JSON.
	if encoded, _ := json.Marshal(environment); len(encoded) > maxEnvironmentBytes {
		return fmt.Errorf("the environment's %d bytes exceed the 4 KB limit", len(encoded))
	}
	if err := s.checkTrust(text(p, "Role"), "lambda.amazonaws.com", r.ARN()); err != nil {
		return err
	}
	binary, mode, err := r.template.hostBinary(s.cloud.BinDir, text(p, "Code", "S3Key"))
	if err != nil {
		return err
	}
	layer, err := s.layerOf(texts(p, "Layers"))
	if err != nil {
		return err
	}
	s.cloud.Lambda.PutFunction(lambda.Function{
		Layer: layer, Handler: text(p, "Handler"),
		Name: r.name, ARN: r.ARN(), Role: text(p, "Role"), Binary: binary, Mode: mode, Environment: environment,
		InVPC:         len(list(p, "VpcConfig", "SubnetIds")) > 0,
		Timeout:       time.Duration(number(p, "Timeout", 3)) * time.Second,
		MemoryMB:      number(p, "MemorySize", 128),
		LogGroup:      cmp.Or(text(p, "LoggingConfig", "LogGroup"), "/aws/lambda/"+r.name),
		DeadLetterARN: text(p, "DeadLetterConfig", "TargetArn"),
	})
	return nil
}

func ingressOf(r *Resource) account.IngressRule {
	p := r.Properties
	return account.IngressRule{Group: text(p, "GroupId"), Source: text(p, "SourceSecurityGroupId"), Port: number(p, "FromPort", 0)}
}

func ruleOf(r *Resource) eventbridge.Rule {
	p := r.Properties
	rule := eventbridge.Rule{
		Name: r.name, ARN: r.ARN(), Pattern: document(p, "EventPattern"), Schedule: text(p, "ScheduleExpression"),
		Disabled: text(p, "State") == "DISABLED",
	}
	for _, target := range list(p, "Targets") {
		rule.Targets = append(rule.Targets, eventbridge.Target{
			ARN: text(target, "Arn"), Role: text(target, "RoleArn"), Input: text(target, "Input"),
			DeadLetterARN: text(target, "DeadLetterConfig", "Arn"),
		})
	}
	return rule
}
