package cloud

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/nodedrainer/node-drainer/internal/asg"
	"github.com/nodedrainer/node-drainer/internal/refresh"
)

// Refresh reads one of a group's instance refreshes, or with no ID the latest. If there is none, its ID is "".
func (a *Account) Refresh(ctx context.Context, group, id string) (refresh.Refresh, error) {
	input := &autoscaling.DescribeInstanceRefreshesInput{AutoScalingGroupName: &group, MaxRecords: new(int32(1))}
	if id != "" {
		input.InstanceRefreshIds = []string{id}
	}
	for pages := autoscaling.NewDescribeInstanceRefreshesPaginator(autoscaling.NewFromConfig(a.config), input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		switch {
		case invalid(err, "not found"):
			return refresh.Refresh{}, nil
		case err != nil:
			return refresh.Refresh{}, err
		case len(page.InstanceRefreshes) > 0:
			return refreshOf(page.InstanceRefreshes[0]), nil
		}
	}
	return refresh.Refresh{}, nil
}

func refreshOf(from types.InstanceRefresh) refresh.Refresh {
	r := refresh.Refresh{
		ID: aws.ToString(from.InstanceRefreshId), Status: string(from.Status), Reason: aws.ToString(from.StatusReason),
		StartedAt: aws.ToTime(from.StartTime), EndedAt: aws.ToTime(from.EndTime),
		InPlace: from.Strategy == types.RefreshStrategyReplaceRootVolume,
	}
	if p := from.Preferences; p != nil {
		r.SkipMatching, r.Warmup, r.CheckpointDelay = aws.ToBool(p.SkipMatching), seconds(p.InstanceWarmup), seconds(p.CheckpointDelay)
		r.IgnoresProtected = p.ScaleInProtectedInstances == types.ScaleInProtectedInstancesIgnore
		r.IgnoresStandby = p.StandbyInstances == types.StandbyInstancesIgnore
	}
	if target := from.DesiredConfiguration; target != nil {
		r.Target = configurationOf(target.LaunchTemplate, target.MixedInstancesPolicy)
	}
	if from.RollbackDetails != nil {
		r.RolledBackAt = aws.ToTime(from.RollbackDetails.RollbackStartTime)
	}
	return r
}

func seconds(count *int32) time.Duration { return time.Duration(aws.ToInt32(count)) * time.Second }

// Roles returns the role of each instance that has one in a refresh. It also fills in what EC2 knows of
// the group's members.
func (a *Account) Roles(ctx context.Context, group asg.Group, r refresh.Refresh) (map[string]refresh.Role, error) {
	instances, err := a.Instances(ctx, group.IDs(func(asg.Member) bool { return true }))
	target := r.Target
	if len(target.Templates) == 0 {
		target = group.Launches
	}
	if err == nil && r.SkipMatching {
		target.Templates, err = a.Numbered(ctx, target.Templates)
	}
	if err != nil {
		return nil, err
	}
	roles := map[string]refresh.Role{}
	for i := range group.Members {
		m := &group.Members[i]
		instance := instances[m.ID]
		m.LaunchedAt, m.Running, m.Addresses = instance.LaunchedAt, instance.State == "running", instance.Addresses
		if role := r.RoleOf(*m, target); role != "" {
			roles[m.ID] = role
		}
	}
	return roles, nil
}

// ToReplace returns the instances that a refresh would replace, or has yet to.
func (a *Account) ToReplace(ctx context.Context, group asg.Group, r refresh.Refresh) ([]string, error) {
	if r.StartedAt.IsZero() {
		r.StartedAt = time.Now().Add(24 * time.Hour) // After every launch, even by a clock that is wrong.
	}
	roles, err := a.Roles(ctx, group, r)
	return group.IDs(func(m asg.Member) bool { return roles[m.ID] == refresh.Old }), err
}

// Numbered replaces $Latest and $Default: an instance names the version that it was launched from.
func (a *Account) Numbered(ctx context.Context, templates []asg.Template) ([]asg.Template, error) {
	templates = slices.Clone(templates)
	for i, template := range templates {
		if !strings.HasPrefix(template.Version, "$") {
			continue
		}
		input := &ec2.DescribeLaunchTemplatesInput{LaunchTemplateIds: []string{template.ID}}
		if template.ID == "" {
			input = &ec2.DescribeLaunchTemplatesInput{LaunchTemplateNames: []string{template.Name}}
		}
		for pages := ec2.NewDescribeLaunchTemplatesPaginator(ec2.NewFromConfig(a.config), input); pages.HasMorePages(); {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return nil, err
			}
			for _, found := range page.LaunchTemplates {
				number := found.DefaultVersionNumber
				if template.Version == "$Latest" {
					number = found.LatestVersionNumber
				}
				templates[i].Version = strconv.FormatInt(aws.ToInt64(number), 10)
			}
		}
	}
	return templates, nil
}

// WhyNoSkipMatching returns what keeps Auto Scaling from telling which of a group's instances are up to date, or "".
func (a *Account) WhyNoSkipMatching(ctx context.Context, c asg.Configuration) (string, error) {
	const byRequirements = "it chooses instance types by InstanceRequirements"
	switch {
	case c.LaunchConfiguration != "":
		return "it has a launch configuration, and no launch template", nil
	case c.ByRequirements:
		return byRequirements, nil
	}
	for _, template := range c.Templates {
		input := &ec2.DescribeLaunchTemplateVersionsInput{LaunchTemplateId: &template.ID, Versions: []string{template.Version}}
		if template.ID == "" {
			input.LaunchTemplateId, input.LaunchTemplateName = nil, &template.Name
		}
		for pages := ec2.NewDescribeLaunchTemplateVersionsPaginator(ec2.NewFromConfig(a.config), input); pages.HasMorePages(); {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return "", err
			}
			for _, version := range page.LaunchTemplateVersions {
				switch data := version.LaunchTemplateData; {
				case data == nil:
				case strings.HasPrefix(aws.ToString(data.ImageId), "resolve:ssm:"):
					return "its launch template takes its image from an SSM parameter", nil
				case data.InstanceRequirements != nil:
					return byRequirements, nil
				}
			}
		}
	}
	return "", nil
}

// NoSuchVersion reports whether EC2 has answered that a launch template lacks the version that was named.
func NoSuchVersion(err error) bool { return hasCode(err, "InvalidLaunchTemplateId.VersionNotFound") }
