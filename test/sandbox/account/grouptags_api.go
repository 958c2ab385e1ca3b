package account

import (
	"unicode/utf8"

	"github.com/nodedrainer/node-drainer/test/sandbox/account/wire"
)

func groupsOfTags(a *Account, p wire.Params) []resource {
	return convert(p.Structs("Tags.member"), func(tag wire.Params) resource {
		res := namedGroup(a, wire.Params{"AutoScalingGroupName": tag["ResourceId"]})[0]
		if res.context == nil {
			res.context = map[string][]string{}
		}
		res.context["aws:TagKeys"] = []string{tag["Key"]}
		return res
	})
}

func (a *Account) putGroupTags(req *request) (wire.Object, error) {
	return a.changeGroupTags(req, func(g *group, tag wire.Params) error {
		if _, given := tag["PropagateAtLaunch"]; !given || utf8.RuneCountInString(tag["Value"]) > 256 {
			return invalid("A tag needs PropagateAtLaunch, and a value of at most 256 characters")
		}
		g.Tags[tag["Key"]], g.unpropagated[tag["Key"]] = tag["Value"], tag["PropagateAtLaunch"] != "true"
		return nil
	})
}

func (a *Account) deleteGroupTags(req *request) (wire.Object, error) {
	return a.changeGroupTags(req, func(g *group, tag wire.Params) error {
		delete(g.Tags, tag["Key"])
		return nil
	})
}

func (a *Account) changeGroupTags(req *request, change func(*group, wire.Params) error) (wire.Object, error) {
	for _, tag := range req.params.Structs("Tags.member") {
		g, err := a.findGroup(tag["ResourceId"])
		if err == nil {
			err = change(g, tag)
		}
		if err != nil {
			return nil, err
		}
	}
	return wire.Object{}, nil
}
