package template

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-cdk-go/awscdk/v2"

	"github.com/nodedrainer/node-drainer/infra"
)

func TestFunctionsRunOnArmAndLogToAGroupWithRetention(t *testing.T) {
	for s, days := range map[*synthesized]string{defaults(t): "30", everySetting(t): "90", plain(t): ".LogRetentionDays}"} {
		for id, function := range s.ours("AWS::Lambda::Function") {
			if got := asJSON(function.Properties["Architectures"]) + asJSON(function.Properties["Runtime"]); got != `["arm64"]"provided.al2023"` {
				t.Errorf("%s runs on %s", id, got)
			}
			if group, _ := at(function.Properties, "LoggingConfig", "LogGroup", "Ref").(string); s.Resources[group].Type != "AWS::Logs::LogGroup" && function.function() != "settings" {
				t.Errorf("%s logs to no group of the stack", id)
			}
		}
		for id, group := range s.ours("AWS::Logs::LogGroup") {
			if got := s.textOf(group.Properties["RetentionInDays"]); !strings.HasSuffix(got, days) {
				t.Errorf("%s keeps logs for %v days, want %v", id, got, days)
			}
		}
	}
}

func TestOnlyFunctionsThatSignInAreInTheVPC(t *testing.T) {
	signIn := []string{"campaign", "checkelb", "checkpods", "checkvolumes", "checkworkloads", "cordon", "deletenode", "deregister", "doctor", "evict", "observe", "refresh", "resolve", "restore", "taketurn", "verify"}
	for s, want := range map[*synthesized][]string{
		defaults(t): nil, plain(t): append([]string{"launchcheck", "userstep"}, signIn...), platform(t): append([]string{"userstep"}, signIn...),
		everySetting(t): append([]string{"launchcheck", "userstep"}, signIn...),
	} {
		var inVPC []string
		rules := asJSON(s.ours("AWS::Events::Rule"))
		for id, function := range s.ours("AWS::Lambda::Function") {
			if function.Properties["VpcConfig"] == nil {
				continue
			}
			inVPC = append(inVPC, function.function())
			role := s.Resources[items(at(function.Properties, "Role", "Fn::GetAtt"))[0].(string)]
			if !strings.Contains(asJSON(role.Properties), "ec2:CreateNetworkInterface") {
				t.Errorf("%s cannot make its network interface", id)
			}
			if !strings.Contains(rules, id) {
				t.Errorf("no rule keeps %s active", id)
			}
		}
		if slices.Sort(inVPC); !slices.Equal(inVPC, slices.Sorted(slices.Values(want))) {
			t.Errorf("%s has %v in the VPC, want %v", s.name, inVPC, want)
		}
	}
}

func TestEachNamedEKSClusterLetsTheFunctionsIn(t *testing.T) {
	s := everySetting(t)
	var clusters []string
	for id, rule := range s.ours("AWS::EC2::SecurityGroupIngress") {
		p := rule.Properties
		if got := fmt.Sprintln(p["SourceSecurityGroupId"], p["IpProtocol"], p["FromPort"], p["ToPort"]); got != "sg-0123456789abcdef0 tcp 443 443\n" {
			t.Errorf("%s lets in %s", id, got)
		}
		check := s.Resources[items(at(p, "GroupId", "Fn::GetAtt"))[0].(string)]
		clusters = append(clusters, s.textOf(check.Properties["Cluster"]))
	}
	if slices.Sort(clusters); !slices.Equal(clusters, []string{"legacy", "prod"}) {
		t.Errorf("the rules are on %v, want the two EKS clusters", clusters)
	}
	if rules := defaults(t).ours("AWS::EC2::SecurityGroupIngress"); len(rules) > 0 {
		t.Errorf("without a network there are %d rules", len(rules))
	}
}

func TestTypedPropsTakeWhatTheSameStackMakes(t *testing.T) {
	s := platform(t)
	all := func(resourceType, property string) (text string) {
		for id, r := range s.ours(resourceType) {
			if strings.HasPrefix(id, "DrainerA") {
				text += s.textOf(r.Properties[property]) + "\n"
			}
		}
		return text
	}
	for _, c := range []struct{ resourceType, property, want string }{
		{"AWS::EKS::AccessEntry", "ClusterName", "${Eks}"},
		{"Custom::LifecycleHooks", "Settings", `"clusters":[{"name":"${Eks}"`},
		{"Custom::LifecycleHooks", "Settings", `"groups":["${WorkersASG`},
		{"AWS::IAM::Policy", "PolicyDocument", ":cluster/${Eks}"},
		{"AWS::IAM::Policy", "PolicyDocument", "autoScalingGroupName/${WorkersASG"},
		{"AWS::Lambda::Function", "VpcConfig", "${VpcPrivateSubnet2"},
		{"AWS::EC2::SecurityGroupIngress", "SourceSecurityGroupId", "${DrainerASecurityGroup"},
	} {
		if got := all(c.resourceType, c.property); !strings.Contains(got, c.want) {
			t.Errorf("no %s has %s in its %s: %.300s", c.resourceType, c.want, c.property, got)
		}
	}
}

func TestAStepOfTheAppsOwnIsAStateThatMayBeInvoked(t *testing.T) {
	s := crowded(t)
	for resourceType, want := range map[string]string{"AWS::StepFunctions::StateMachine": "Run-consul", "AWS::IAM::Policy": `["Consul`} {
		if !strings.Contains(asJSON(s.ours(resourceType)), want) {
			t.Errorf("no %s has %s", resourceType, want)
		}
	}
	for id, function := range s.ours("AWS::Lambda::Function") {
		if settings := s.textOf(at(function.Properties, "Environment", "Variables", "DRAINER_SETTINGS")); len(items(function.Properties["Layers"])) != 1 || !strings.HasPrefix(settings, "${Consul") {
			t.Errorf("%s has the layers %s and the settings %s", id, asJSON(function.Properties["Layers"]), settings)
		}
	}
}

func TestGraphsAreFlatAndEndOnNoFailState(t *testing.T) {
	s := everySetting(t)
	machines := s.ours("AWS::StepFunctions::StateMachine")
	if len(machines) != 4 {
		t.Fatalf("%d state machines, want one each for drains, launches, campaigns and notices", len(machines))
	}
	for id, machine := range machines {
		var definition struct {
			States map[string]struct{ Type string }
		}
		if err := json.Unmarshal([]byte(s.textOf(machine.Properties["DefinitionString"])), &definition); err != nil {
			t.Fatal(err)
		}
		for name, state := range definition.States {
			if !slices.Contains([]string{"Task", "Choice", "Wait", "Succeed"}, state.Type) {
				t.Errorf("%s: %s is a %s state", id, name, state.Type)
			}
		}
	}
}

func TestThePlainTemplateNeedsNoBootstrap(t *testing.T) {
	for _, trace := range []string{"BootstrapVersion", "cdk-hnb659fds", "AWS::CDK::Metadata"} {
		if strings.Contains(plain(t).text, trace) {
			t.Errorf("the template mentions %s", trace)
		}
	}
}

func TestTheConstructRefusesWhatADeployWould(t *testing.T) {
	serving := func(clusters int) *infra.Settings {
		settings := infra.DefaultSettings()
		for i := range clusters {
			settings.Clusters = append(settings.Clusters, infra.Cluster{Name: fmt.Sprint("cluster-", i)})
		}
		return settings
	}
	stack := awscdk.NewStack(newApp(), new("refusals"), nil)
	unknown := serving(60)
	for i := range unknown.Clusters {
		unknown.Clusters[i].Name = *awscdk.NewCfnParameter(stack, new(fmt.Sprint("Cluster", i)), nil).ValueAsString()
	}
	// In this order: the first takes the stack's name before its settings are looked at.
	for i, c := range []struct {
		stack awscdk.Stack
		props *infra.NodeDrainerProps
		want  string
	}{
		{stack, nil, "clusters: no cluster to serve"},
		{stack, &infra.NodeDrainerProps{Settings: serving(1)}, "already has a drainer named refusals"},
		{stack, &infra.NodeDrainerProps{Settings: serving(1), Name: strings.Repeat("n", 49)}, "at most 48"},
		{stack, &infra.NodeDrainerProps{Settings: unknown, Name: "many"}, "60 values in the settings are known only at deploy"},
		{stack, &infra.NodeDrainerProps{Settings: serving(1), Name: "step", AfterDrain: []infra.FunctionStep{{Name: "upload"}}}, "steps.afterDrain[0].function"},
		{stack, &infra.NodeDrainerProps{Settings: serving(1), Name: "path", RolePath: "platform"}, "begins and ends with a slash"},
		{awscdk.NewNestedStack(stack, new("Nested"), nil), &infra.NodeDrainerProps{Settings: serving(1)}, "set Name"},
	} {
		if _, err := infra.NewNodeDrainer(c.stack, fmt.Sprint("Drainer", i), c.props); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

// The source is read, since a main package cannot be imported.
func TestEveryFunctionHasAHandlerInTheBootstrapAndTheReverse(t *testing.T) {
	source, err := os.ReadFile(checkout.Path("cmd", "bootstrap", "main.go"))
	if err != nil {
		t.Fatal(err)
	}
	served, deployed := map[string]bool{}, map[string]bool{}
	for _, entry := range regexp.MustCompile(`"(\w+)": +(\w+)\.Serve,`).FindAllStringSubmatch(string(source), -1) {
		if served[entry[1]] = true; entry[1] != entry[2] {
			t.Errorf("the handler %s runs functions/%s", entry[1], entry[2])
		}
	}
	for _, s := range []*synthesized{everySetting(t), plain(t)} {
		zips := map[string]bool{}
		for id, function := range s.ours("AWS::Lambda::Function") {
			handler := s.textOf(function.Properties["Handler"])
			deployed[handler], zips[asJSON(function.Properties["Code"])] = true, true
			if handler != function.function() {
				t.Errorf("%s has the handler %s", id, handler)
			}
		}
		if len(zips) != 1 {
			t.Errorf("%s has %d zips, want one", s.name, len(zips))
		}
	}
	if !maps.Equal(served, deployed) {
		t.Errorf("cmd/bootstrap serves %v, and the stacks have %v", slices.Sorted(maps.Keys(served)), slices.Sorted(maps.Keys(deployed)))
	}
}
