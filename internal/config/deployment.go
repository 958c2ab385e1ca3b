package config

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/arn"
)

// Version is the release that this code belongs to. A release build sets it through the linker.
var Version = "dev"

// The environment variables through which the stack configures its functions.
const (
	// EnvSettings has the settings' JSON in a stack from the plain template.
	EnvSettings = "DRAINER_SETTINGS"
	// EnvSettingsFile names the file that has it in a stack from the CDK. EnvSettings then has the values that Pack took out.
	EnvSettingsFile = "DRAINER_SETTINGS_FILE"
	EnvStateMachine = "DRAINER_STATE_MACHINE"
	EnvClusterRole  = "DRAINER_CLUSTER_ROLE"
	EnvTopic        = "DRAINER_TOPIC"
)

// KubernetesGroup is the group that the RBAC manifest binds, and the namespace of our Leases.
const KubernetesGroup = "node-drainer"

// ObserverGroup is the group of a stack in observe mode. The manifest lets it read, and no more.
const ObserverGroup = "node-drainer-observer"

// Deployment is one deployed drainer. Every resource is named after it, so the state machine's ARN
// is all that it takes to find the rest.
type Deployment struct {
	Settings
	Name            string
	Partition       string
	Region          string
	Account         string
	StateMachineARN string
	RoleARN         string // the cluster-access role
}

// Description says what a deployment is, wherever AWS shows one.
const Description = "Drains Kubernetes nodes before AWS takes their EC2 instances away"

// CheckName leaves room for the longest suffix within a function name's 64 characters.
func CheckName(name string) error {
	if !matches(name, `[A-Za-z][A-Za-z0-9-]{0,47}`) {
		return fmt.Errorf("the name %s must start with a letter, and have at most 48 letters, digits and hyphens", quote(name))
	}
	return nil
}

// At returns the deployment that owns a state machine, with default settings.
func At(stateMachineARN string) (Deployment, error) {
	machine, err := arn.Parse(stateMachineARN)
	name, isMachine := strings.CutPrefix(machine.Resource, "stateMachine:")
	if err != nil || !isMachine || strings.Contains(name, ":") {
		return Deployment{}, fmt.Errorf("%s is not a state machine's ARN", quote(stateMachineARN))
	}
	return Deployment{
		Settings: Defaults(), Name: name, Partition: machine.Partition, Region: machine.Region, Account: machine.AccountID,
		StateMachineARN: stateMachineARN,
	}, nil
}

// FromEnvironment reads what the stack gave a function.
func FromEnvironment(getenv func(string) string) (Deployment, error) {
	deployment, err := At(getenv(EnvStateMachine))
	if err != nil {
		return deployment, fmt.Errorf("%s: %w", EnvStateMachine, err)
	}
	deployment.RoleARN = getenv(EnvClusterRole)
	text := getenv(EnvSettings)
	if path := getenv(EnvSettingsFile); path != "" {
		file, err := os.ReadFile(path)
		if err != nil {
			return deployment, fmt.Errorf("%s: %w", EnvSettingsFile, err)
		}
		text = unpack(string(file), text)
	}
	if err := json.Unmarshal([]byte(text), &deployment.Settings); err != nil {
		return deployment, fmt.Errorf("%s: %w", EnvSettings, err)
	}
	return deployment, nil
}

// ValueSeparator stands between the values in EnvSettings. It is in no name or ARN.
const ValueSeparator = "\n"

// Pack returns the settings' JSON with a placeholder for each value that only the deploy will tell, and those values.
func Pack(settings Settings) (file string, values []string, err error) {
	text, err := json.Marshal(settings)
	file = regexp.MustCompile(`\$\{Token\[[^\]]+\]\}`).ReplaceAllStringFunc(string(text), func(token string) string {
		if !slices.Contains(values, token) {
			values = append(values, token)
		}
		return placeholder(slices.Index(values, token))
	})
	return file, values, err
}

func unpack(file, values string) string {
	var pairs []string
	for i, value := range strings.Split(values, ValueSeparator) {
		quoted, _ := json.Marshal(value) // Text always has a JSON form.
		pairs = append(pairs, placeholder(i), string(quoted[1:len(quoted)-1]))
	}
	return strings.NewReplacer(pairs...).Replace(file)
}

// placeholder cannot be a user's text, in which JSON has escaped the angle brackets.
func placeholder(index int) string { return fmt.Sprintf("<%d>", index) }

// HookName returns the termination hook that this deployment answers.
func (d Deployment) HookName() string { return cmp.Or(d.Hooks.Name, d.Name) }

// LaunchName names both the launch hook and its state machine.
func LaunchName(deployment string) string { return deployment + "-launch" }

// NoticeName names the state machine that delivers notices again.
func NoticeName(deployment string) string { return deployment + "-notice" }

// CampaignName names the state machine of campaigns. It also makes that one's ARN of the drains'.
func CampaignName(deployment string) string { return deployment + "-campaign" }

// FunctionName names the Lambda function whose handler is in functions/source.
func FunctionName(deployment, source string) string { return deployment + "-" + source }

// LogGroupName names the log group that all functions share.
func LogGroupName(deployment string) string { return "/aws/lambda/" + deployment }

// PauseName names the SSM parameter of the pause that has the given key.
func PauseName(deployment, key string) string {
	return strings.TrimSuffix("/node-drainer/"+deployment+"/pause/"+key, "/")
}

// SecretARNs returns what a policy must name to cover a secret. Secrets Manager adds six characters to
// a name, which an ARN may or may not have. here is the ARN of the stack's secrets, up to their names.
func SecretARNs(nameOrARN, here string) []string {
	const suffix = "-??????"
	if strings.HasPrefix(nameOrARN, "arn:") {
		return []string{nameOrARN, nameOrARN + suffix}
	}
	return []string{here + nameOrARN + suffix}
}

// WithoutPath returns a role's ARN as aws-auth wants it.
func WithoutPath(roleARN string) string {
	account, path, found := strings.Cut(roleARN, ":role/")
	if !found {
		return roleARN
	}
	return account + ":role/" + path[strings.LastIndex(path, "/")+1:]
}

// ConsoleHosts maps each partition to its console.
var ConsoleHosts = map[string]string{
	"aws":        "console.aws.amazon.com",
	"aws-cn":     "console.amazonaws.cn",
	"aws-us-gov": "console.amazonaws-us-gov.com",
}

// ExecutionLink returns the console page of an execution, or its ARN where no console is known.
func (d Deployment) ExecutionLink(executionARN string) string {
	host, known := ConsoleHosts[d.Partition]
	if !known {
		return executionARN
	}
	return "https://" + host + "/states/home?region=" + url.QueryEscape(d.Region) + "#/v2/executions/details/" + executionARN
}

// GroupLink returns the console page of an Auto Scaling group, or "" where no console is known.
func (d Deployment) GroupLink(name string) string {
	host, known := ConsoleHosts[d.Partition]
	if !known {
		return ""
	}
	return "https://" + host + "/ec2/home?region=" + url.QueryEscape(d.Region) + "#AutoScalingGroupDetails:id=" + url.QueryEscape(name)
}

// The kinds of custom resource that the setup function answers. Each sends its own as the property Kind,
// because the Serverless Application Repository allows only one type for them all.
const (
	KindHooks        = "LifecycleHooks"
	KindObserver     = "Observer"
	KindClusterCheck = "ClusterCheck"
)
