package infra

import (
	"encoding/json"
	"fmt"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/jsii-runtime-go"

	"github.com/nodedrainer/node-drainer/internal/config"
)

// parameters holds the tokens of the plain template's parameters, and the conditions on them.
type parameters struct {
	cluster, access, timeout, onTimeout, managedNodeGroups string
	subnets, securityGroup, bucket, prefix                 string
	byAccessEntry, byAWSAuth, inVPC                        awscdk.CfnCondition
}

// addParameters constrains every value that goes into the settings, since no synth will check it.
func addParameters(stack awscdk.Stack, version string) parameters {
	var order []string
	add := func(name, description string, props awscdk.CfnParameterProps) string {
		order, props.Description = append(order, name), &description
		return *awscdk.NewCfnParameter(stack, &name, &props).ValueAsString()
	}
	matching := func(pattern, expected string, value any) awscdk.CfnParameterProps {
		return awscdk.CfnParameterProps{AllowedPattern: new("^(" + pattern + ")$"), ConstraintDescription: new("must be " + expected), Default: value}
	}
	oneOf := func(values ...string) awscdk.CfnParameterProps {
		return awscdk.CfnParameterProps{AllowedValues: jsii.Strings(values...), Default: values[0]}
	}
	p := parameters{
		cluster: add("ClusterName", "The EKS cluster to serve.",
			matching(`[A-Za-z0-9][A-Za-z0-9_-]{0,99}`, "an EKS cluster's name", nil)),
		bucket: add("CodeBucket", "A bucket in this region that holds the release's zips.",
			matching(`[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]`, "a bucket's name", nil)),
		prefix: add("CodePrefix", "The zips are read from this prefix followed by "+version+"/.",
			matching(`([A-Za-z0-9_.-]+/)*`, "empty, or end with a slash", "node-drainer/")),
		access: add("Access", "How the functions sign in. For aws-auth, add the entry that the output AwsAuthEntry shows.",
			oneOf(string(config.AccessEntry), string(config.AWSAuth))),
		timeout: add("DrainTimeout", "How long a voluntary drain waits for budgets and holds.",
			matching(`[1-9][0-9]{0,3}s|[1-9][0-9]{0,2}m|([1-9]|[1-3][0-9]|4[0-8])h`, "a number with one unit, such as 90s, 15m or 2h, and at most 48h",
				config.Defaults().Drain.Timeout.String())),
		onTimeout: add("OnTimeout", "What happens then: keep the instance for a redrive, delete the remaining pods, or complete the hook with ABANDON.",
			oneOf(config.Fail.Choices()...)),
		managedNodeGroups: add("ManagedNodeGroups", "Also hook the groups of EKS managed node groups.", oneOf("false", "true")),
		subnets: add("Subnets", "For a private endpoint: private subnets from which it can be reached, separated by commas.",
			matching(`(subnet-[0-9a-f]+(,subnet-[0-9a-f]+)*)?`, "empty, or subnet IDs with commas and no spaces between them", "")),
		securityGroup: add("SecurityGroup", "For a private endpoint: the functions' security group. The cluster gets a rule that lets it in.",
			matching(`(sg-[0-9a-f]+)?`, "empty, or a security group's ID", "")),
	}
	// The console would sort them by name.
	stack.AddMetadata(new("AWS::CloudFormation::Interface"), map[string]any{
		"ParameterGroups": []any{map[string]any{"Label": map[string]any{"default": "node-drainer"}, "Parameters": order}},
	})

	condition := func(name string, expression awscdk.ICfnConditionExpression) awscdk.CfnCondition {
		return awscdk.NewCfnCondition(stack, &name, &awscdk.CfnConditionProps{Expression: expression})
	}
	isSet := func(value string) awscdk.ICfnRuleConditionExpression {
		return awscdk.Fn_ConditionNot(awscdk.Fn_ConditionEquals(value, ""))
	}
	both := awscdk.Fn_ConditionAnd(isSet(p.subnets), isSet(p.securityGroup))
	either := awscdk.Fn_ConditionOr(isSet(p.subnets), isSet(p.securityGroup))
	p.byAccessEntry = condition("ByAccessEntry", awscdk.Fn_ConditionEquals(p.access, string(config.AccessEntry)))
	p.byAWSAuth = condition("ByAwsAuth", awscdk.Fn_ConditionEquals(p.access, string(config.AWSAuth)))
	p.inVPC = condition("InVpc", both)
	awscdk.NewCfnRule(stack, new("Network"), &awscdk.CfnRuleProps{RuleCondition: either}).
		AddAssertion(both, new("Subnets and SecurityGroup go together: set both"))
	return p
}

// fillIn returns the settings with the parameters in their places. Most of these settings are not
// text in Go, so they can hold a token only as JSON values.
func (p parameters) fillIn(stack awscdk.Stack, settingsJSON string) (string, error) {
	type object = map[string]any
	var settings object
	if err := json.Unmarshal([]byte(settingsJSON), &settings); err != nil {
		return "", fmt.Errorf("read the settings back: %w", err)
	}
	settings["clusters"] = []any{object{"name": p.cluster, "access": p.access}}
	drain, hooks := settings["drain"].(object), settings["hooks"].(object)
	drain["timeout"], drain["onTimeout"] = p.timeout, p.onTimeout
	// The CDK writes a number's token without quotes, which is what true and false need.
	hooks["managedNodeGroups"] = awscdk.Token_AsNumber(awscdk.Token_AsAny(p.managedNodeGroups))
	return *stack.ToJsonString(settings, nil), nil
}
