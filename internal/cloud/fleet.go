package cloud

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/nodedrainer/node-drainer/internal/refresh"
)

// Fleet reads a group as a refresh sees it. One that does not exist has no Name.
func (a *Account) Fleet(ctx context.Context, name string) (refresh.Fleet, error) {
	from, err := a.describeGroup(ctx, name, true)
	fleet := refresh.Fleet{
		Name: aws.ToString(from.AutoScalingGroupName), Tags: tagsOf(from), Desired: int(aws.ToInt32(from.DesiredCapacity)),
		Warmup: seconds(from.HealthCheckGracePeriod), Launches: configurationOf(from.LaunchTemplate, from.MixedInstancesPolicy),
	}
	if warmup := from.DefaultInstanceWarmup; warmup != nil && *warmup >= 0 {
		fleet.Warmup = seconds(warmup)
	}
	fleet.Launches.LaunchConfiguration = aws.ToString(from.LaunchConfigurationName)
	for _, instance := range from.Instances {
		weight, _ := weightOf(instance)
		fleet.Machines = append(fleet.Machines, refresh.Machine{
			ID: aws.ToString(instance.InstanceId), State: string(instance.LifecycleState), Type: aws.ToString(instance.InstanceType),
			Weight: weight, Protected: aws.ToBool(instance.ProtectedFromScaleIn),
			Template: templateOf(instance.LaunchTemplate), LaunchConfiguration: aws.ToString(instance.LaunchConfigurationName),
		})
	}
	slices.SortFunc(fleet.Machines, func(a, b refresh.Machine) int { return cmp.Compare(a.ID, b.ID) })
	return fleet, err
}

// Roles returns the role of each instance that has one in a refresh. It also fills in what EC2 knows of
// the fleet's machines.
func (a *Account) Roles(ctx context.Context, fleet refresh.Fleet, r refresh.Refresh) (map[string]refresh.Role, error) {
	instances, err := a.Instances(ctx, fleet.IDs(func(refresh.Machine) bool { return true }))
	target := r.Target
	if target.IsZero() {
		target = fleet.Launches
	}
	if err == nil && r.SkipMatching {
		target.Templates, err = a.numbered(ctx, target.Templates)
	}
	if err != nil {
		return nil, err
	}
	roles := map[string]refresh.Role{}
	for i := range fleet.Machines {
		m := &fleet.Machines[i]
		instance := instances[m.ID]
		m.LaunchedAt, m.Running, m.Addresses = instance.LaunchedAt, instance.State == "running", instance.Addresses
		if role := r.RoleOf(*m, target); role != "" {
			roles[m.ID] = role
		}
	}
	return roles, nil
}

// numbered replaces $Latest and $Default: an instance names the version that it was launched from.
func (a *Account) numbered(ctx context.Context, templates []refresh.Template) ([]refresh.Template, error) {
	templates = slices.Clone(templates)
	for i, template := range templates {
		if !strings.HasPrefix(template.Version, "$") {
			continue
		}
		input := &ec2.DescribeLaunchTemplatesInput{LaunchTemplateIds: []string{template.ID}}
		if template.ID == "" {
			input = &ec2.DescribeLaunchTemplatesInput{LaunchTemplateNames: []string{template.Name}}
		}
		output, err := ec2.NewFromConfig(a.config).DescribeLaunchTemplates(ctx, input)
		if err != nil {
			return nil, err
		}
		for _, found := range output.LaunchTemplates {
			number := found.DefaultVersionNumber
			if template.Version == "$Latest" {
				number = found.LatestVersionNumber
			}
			templates[i].Version = strconv.FormatInt(aws.ToInt64(number), 10)
		}
	}
	return templates, nil
}

func configurationOf(template *types.LaunchTemplateSpecification, mixed *types.MixedInstancesPolicy) (c refresh.Configuration) {
	add := func(template *types.LaunchTemplateSpecification) {
		if template != nil && !slices.Contains(c.Templates, templateOf(template)) {
			c.Templates = append(c.Templates, templateOf(template))
		}
	}
	if add(template); mixed != nil && mixed.LaunchTemplate != nil {
		add(mixed.LaunchTemplate.LaunchTemplateSpecification)
		for _, override := range mixed.LaunchTemplate.Overrides {
			if add(override.LaunchTemplateSpecification); override.InstanceType != nil {
				c.Types = append(c.Types, *override.InstanceType)
			}
		}
	}
	return c
}

func templateOf(from *types.LaunchTemplateSpecification) refresh.Template {
	if from == nil {
		return refresh.Template{}
	}
	return refresh.Template{
		ID: aws.ToString(from.LaunchTemplateId), Name: aws.ToString(from.LaunchTemplateName), Version: cmp.Or(aws.ToString(from.Version), "$Default"),
	}
}
