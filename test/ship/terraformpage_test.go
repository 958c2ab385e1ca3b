package ship

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/nodedrainer/node-drainer/test/scene"
)

// mockedPlan stands in for the apply, which needs an account and a cluster.
const mockedPlan = `
mock_provider "aws" {
  mock_data "aws_caller_identity" { defaults = { account_id = "111122223333" } }
  mock_data "aws_partition" { defaults = { partition = "aws" } }
  mock_resource "aws_iam_role" { defaults = { arn = "arn:aws:iam::111122223333:role/drainer" } }
  mock_resource "aws_cloudformation_stack" {
    defaults = {
      outputs = {
        StateMachineArn = "", CampaignStateMachineArn = "", ConsoleLink = "", TopicArn = "", DeadLetterQueueUrl = "", HookedGroups = ""
        AwsAuthEntry = "", Warnings = "", SecretReaders = "", Version = ""
      }
    }
  }
}

mock_provider "kubernetes" {
  mock_data "kubernetes_server_version" { defaults = { git_version = "v1.34.3" } }
}

run "the_manual" {
  command = plan
}
`

func TestTerraformFindsAllThatItNeedsInTheArchive(t *testing.T) {
	t.Parallel()
	r := newReader(t)
	r.install("terraform", scene.Checkout().Tool("tofu"))
	r.write("tofurc", fmt.Sprintf("provider_installation {\n  filesystem_mirror { path = %q }\n}\n", providerMirror(r)))
	r.env = append(r.env, "TF_CLI_CONFIG_FILE="+filepath.Join(r.home, "tofurc"))
	r.write("main.tf", r.own.Replace(blocks(t, string(read(t, scene.Checkout().Path("docs", "terraform.md"))), "hcl")[0]))
	r.write("manual.tftest.hcl", mockedPlan)

	plan := r.run("terraform init -no-color\nterraform test -no-color -verbose")

	contains(t, plan, "module.node_drainer.aws_cloudformation_stack.this", "module.node_drainer_rbac.kubernetes_cluster_role_v1.this")
	uploads := regexp.MustCompile(`source += "(.*)"`).FindAllStringSubmatch(plan, -1)
	if len(uploads) != 2 {
		t.Errorf("the plan does not upload the template and the zip: %s", plan)
	}
	for _, upload := range uploads {
		// A path is not cleaned, because Terraform may reach the archive's folder through a link.
		if !bytes.Equal(read(t, r.home+"/"+upload[1]), read(t, dist(t, filepath.Base(upload[1])))) {
			t.Errorf("%s is not the release's", upload[1])
		}
	}
}

// providerMirror lets `init` take the installed providers, and keeps it from any registry.
func providerMirror(r *reader) string {
	mirror, installed := r.t.TempDir(), scene.Checkout().Path(".tools", "tofu", "plugins", "registry.terraform.io")
	providers, _ := filepath.Glob(filepath.Join(installed, "*", "*", "*", "*"))
	for _, provider := range providers {
		link := filepath.Join(mirror, "registry.opentofu.org", strings.TrimPrefix(provider, installed))
		r.check(os.MkdirAll(filepath.Dir(link), 0o755))
		r.check(os.Symlink(provider, link))
	}
	return mirror
}
