package infra

import (
	sfn "github.com/aws/aws-cdk-go/awscdk/v2/awsstepfunctions"
	"github.com/aws/constructs-go/constructs/v10"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/statemachine"
)

// stateMachineARN is built from the name: a reference from a step's role would make a cycle.
func (d *NodeDrainer) stateMachineARN() string { return d.arn("states", "stateMachine:"+d.name) }

func (d *NodeDrainer) addStateMachines() []constructs.IDependable {
	group := d.logGroup("StateMachineLogs", config.StateMachineLogs, "/aws/vendedlogs/states/"+d.name)
	logs := &sfn.LogOptions{Level: sfn.LogLevel_ALL, Destination: group}
	add := func(scope constructs.Construct, name string, start sfn.IChainable) sfn.StateMachine {
		machine := sfn.NewStateMachine(scope, new("StateMachine"), &sfn.StateMachineProps{
			StateMachineName: &name, DefinitionBody: sfn.DefinitionBody_FromChainable(start), Logs: logs, TracingEnabled: new(true),
		})
		wildcard{`\*`, "Step Functions needs log delivery and X-Ray, which have no resource-level permissions."}.explainOn(machine.Role())
		wildcard{`<.*Function.*\.Arn>:\*`, "The CDK's invoke grant covers the versions of each of our own functions."}.explainOn(machine.Role())
		return machine
	}

	scope := constructs.NewConstruct(d.Construct, new("Drain"))
	d.StateMachine = add(scope, d.name, statemachine.Drain(scope, d.functions, d.route))
	// An execution keeps its states for the user's steps after the definition has lost the last of them.
	d.functions[stage.UserFunction].GrantInvoke(d.StateMachine)
	scope = constructs.NewConstruct(d.Construct, new("Campaign"))
	d.CampaignStateMachine = add(scope, config.CampaignName(d.name), statemachine.Campaign(scope, d.functions))
	scope = constructs.NewConstruct(d.Construct, new("Notice"))
	d.noticeMachine = add(scope, config.NoticeName(d.name), statemachine.Notice(scope, d.functions))
	machines := []constructs.IDependable{d.StateMachine, d.CampaignStateMachine, d.noticeMachine}
	if !d.settings.Launch.Enabled {
		return machines
	}
	scope = constructs.NewConstruct(d.Construct, new("Launch"))
	return append(machines, add(scope, config.LaunchName(d.name), statemachine.Launch(scope, d.functions)))
}
