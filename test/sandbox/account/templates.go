package account

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/nodedrainer/node-drainer/test/sandbox/account/wire"
)

// NewTemplateVersion stands for a new image. Each group has a launch template of its own name, and
// launches from its $Latest version, unless a refresh has pinned it.
func (a *Account) NewTemplateVersion(groupName string) error {
	defer a.lock()()
	g, err := a.findGroup(groupName)
	if err == nil {
		g.templateVersion++
	}
	return err
}

// GroupVersion returns the version of its template that a group names, and the processes that it has suspended.
func (a *Account) GroupVersion(groupName string) (version string, suspended []string) {
	defer a.lock()()
	g := a.groups[groupName]
	return g.version(), slices.Clone(g.Suspended)
}

func (g *group) version() string {
	if g.pinned == 0 {
		return "$Latest"
	}
	return strconv.Itoa(g.pinned)
}

// launches returns the version of the group's next instance. During a refresh that has a desired configuration, it is that one's.
func (g *group) launches() int {
	if r := g.latestRefresh(); r.active() && r.version != 0 {
		return r.version
	}
	return cmp.Or(g.pinned, g.templateVersion)
}

// numberOf returns 0 for a version that the template lacks.
func (g *group) numberOf(version string) int {
	number, _ := strconv.Atoi(version)
	if number < 0 || number > g.templateVersion {
		return 0
	}
	return cmp.Or(number, map[string]int{"$Latest": g.templateVersion, "$Default": 1}[version])
}

// desiredVersion returns that of a refresh's desired configuration, or 0 if it has none. Auto Scaling first tries the launch
// with the caller's rights.
func (a *Account) desiredVersion(req *request, g *group) (int, error) {
	const prefix = "DesiredConfiguration.LaunchTemplate."
	p := req.params
	id, name, version := p[prefix+"LaunchTemplateId"], p[prefix+"LaunchTemplateName"], p[prefix+"Version"]
	switch {
	case id+name+version == "":
		return 0, nil
	case (id == "") == (name == ""):
		return 0, invalid("Valid requests must contain either launchTemplateId or LaunchTemplateName")
	case id != g.templateID && name != g.Name || g.numberOf(cmp.Or(version, "$Default")) == 0:
		return 0, invalid("You must use a valid fully-formed launch template. The specified version does not exist.")
	}
	instance := arn("ec2", "instance/*")
	needs := map[string]resource{
		"ec2:RunInstances": {instance, map[string][]string{"ec2:LaunchTemplate": {arn("ec2", "launch-template/"+g.templateID)}}},
		"ec2:CreateTags":   {instance, map[string][]string{"ec2:CreateAction": {"RunInstances"}}},
	}
	if g.NodeRole != "" {
		needs["iam:PassRole"] = resource{g.NodeRole, map[string][]string{"iam:PassedToService": {"ec2.amazonaws.com"}}}
	}
	for action, on := range needs {
		if a.permit(req, action, []resource{on}) != nil {
			return 0, req.denied.saying("You are not authorized to use launch template: %s", g.templateID)
		}
	}
	return g.numberOf(cmp.Or(version, "$Default")), nil
}

func (g *group) template(version string) wire.Object {
	return wire.Object{"LaunchTemplateId": g.templateID, "LaunchTemplateName": g.Name, "Version": version}
}

func (i *instance) template() wire.Object { return i.group.template(strconv.Itoa(i.TemplateVersion)) }

func (a *Account) describeLaunchTemplates(req *request) (wire.Object, error) {
	ids, names := req.params.List("LaunchTemplateId"), req.params.List("LaunchTemplateName")
	groups := keep(named(a.groups, names), func(g *group) bool { return len(ids) == 0 || slices.Contains(ids, g.templateID) })
	if len(groups) < len(ids)+len(names) {
		return nil, badRequest("InvalidLaunchTemplateId.NotFound", "At least one of the launch templates specified in the request does not exist.")
	}
	return wire.Object{"launchTemplates": convert(groups, func(g *group) wire.Object {
		return wire.Object{"launchTemplateId": g.templateID, "launchTemplateName": g.Name, "defaultVersionNumber": 1, "latestVersionNumber": g.templateVersion}
	})}, nil
}

func (a *Account) describeLaunchTemplateVersions(req *request) (wire.Object, error) {
	groups := keep(sortedValues(a.groups), func(g *group) bool {
		return g.templateID == req.params["LaunchTemplateId"] || g.Name == req.params["LaunchTemplateName"]
	})
	if len(groups) == 0 {
		return nil, badRequest("InvalidLaunchTemplateId.NotFound", "The specified launch template does not exist.")
	}
	g := groups[0]
	number := g.numberOf(cmp.Or(req.params["LaunchTemplateVersion.1"], "$Latest"))
	if number == 0 {
		return nil, badRequest("InvalidLaunchTemplateId.VersionNotFound", "Could not find the specified version for the launch template.")
	}
	data := wire.Object{"imageId": cmp.Or(g.Image, "ami-0123456789abcdef0")}
	if g.ByRequirements {
		data["instanceRequirements"] = wire.Object{"vCpuCount": wire.Object{"min": 2}}
	}
	version := wire.Object{"launchTemplateId": g.templateID, "versionNumber": number, "launchTemplateData": data}
	return wire.Object{"launchTemplateVersionSet": []wire.Object{version}}, nil
}

func (a *Account) createLaunchTemplateVersion(req *request) (wire.Object, error) {
	g := a.groups[req.params["LaunchTemplateName"]]
	if g == nil {
		return nil, badRequest("InvalidLaunchTemplateName.NotFoundException", "The launch template %s does not exist.", req.params["LaunchTemplateName"])
	}
	g.templateVersion++
	return wire.Object{"launchTemplateVersion": wire.Object{"launchTemplateId": g.templateID, "launchTemplateName": g.Name, "versionNumber": g.templateVersion}}, nil
}
