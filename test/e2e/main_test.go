// Package e2e tests the synthesized stack on the sandbox. Run `make sandbox` first.
package e2e

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nodedrainer/node-drainer/test/scene"
)

// usedByAWS matches what Lambda and Step Functions need for logs, traces and networking. The
// product makes none of these calls itself.
var usedByAWS = regexp.MustCompile(`^(logs:.*|xray:.*|ec2:(.*NetworkInterfaces?|.*PrivateIpAddresses|DescribeSubnets))$`)

func TestMain(m *testing.M) {
	code := scene.Run(m)
	if unused := unusedGrants(); ranEveryTest() && len(unused) > 0 {
		fmt.Printf("FAIL: granted, but used by no end-to-end test:\n  %s\n", strings.Join(unused, "\n  "))
		code = 1
	}
	os.Exit(code)
}

func ranEveryTest() bool {
	return flag.Lookup("test.run").Value.String() == "" && flag.Lookup("test.skip").Value.String() == ""
}

func unusedGrants() []string {
	var unused []string
	usage := scene.Used()
	for grant, used := range usage.IAM {
		if !used && !usedByAWS.MatchString(grant.Action) {
			unused = append(unused, fmt.Sprintf("role %s: %s", grant.Role, grant.Action))
		}
	}
	for permission, used := range usage.Kubernetes {
		if !used {
			unused = append(unused, fmt.Sprintf("RBAC: %s %s", permission.Verb, permission.Resource))
		}
	}
	slices.Sort(unused)
	return unused
}
