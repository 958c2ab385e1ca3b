package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/doctor"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/cluster"
	"github.com/nodedrainer/node-drainer/test/sandbox/lambda"
	"github.com/nodedrainer/node-drainer/test/scene"
)

// One stack serves four clusters, each by its own kind of access, from the same warm functions.
func TestSeveralClustersWithEveryKindOfAccess(t *testing.T) {
	s := scene.New(t, scene.Undeployed())
	second := s.StartCluster(scene.Checkout().Kubernetes())
	s.Check(s.ServeEKS(t.Context(), account.Cluster{Name: "legacy", AuthenticationMode: account.ModeConfigMap}, second))
	s.Check(s.Serve(t.Context(), "kops-id", s.Cluster))
	s.Check(s.Serve(t.Context(), "stored", s.Cluster))
	s.Account.PutSecret("kubeconfig", string(cluster.Kubeconfig(s.Cluster.URL, s.Cluster.CA, s.Token("stored"))))
	for _, name := range []string{"legacy", "kops.example.com", "stored"} {
		s.Check(s.Account.PutGroup(account.Group{Name: name, Tags: sandbox.ClusterTags(name)}))
	}
	s.Check(s.Sandbox.Deploy(t.Context(), s.Template(fmt.Sprintf(`
launch: {enabled: true}
clusters:
  - name: sandbox
  - {name: legacy, access: aws-auth}
  - {name: kops.example.com, endpoint: %q, ca: %q, clusterId: kops-id}
  - {name: stored, kubeconfigSecret: kubeconfig}`, s.Cluster.URL, base64.StdEncoding.EncodeToString(s.Cluster.CA))), nil))
	var entry struct {
		RoleARN, Username string
		Groups            []string
	}
	s.Check(json.Unmarshal([]byte(s.Stack.Outputs()["AwsAuthEntry"]), &entry))
	for _, id := range []string{"legacy", "kops-id"} {
		s.Account.MapRole(id, entry.RoleARN, account.Identity{Username: entry.Username, Groups: entry.Groups})
	}
	// The same name in two clusters: a leak between them would drain the wrong one.
	nodes := map[string]scene.Node{
		"sandbox":          s.Node("a"),
		"legacy":           s.Node("a", scene.InGroup("legacy"), scene.InCluster("legacy")),
		"kops.example.com": s.Node("k", scene.InGroup("kops.example.com"), scene.InCluster("kops-id")),
		"stored":           s.Node("s", scene.InGroup("stored"), scene.InCluster("stored")),
	}
	s.Pod("web", nodes["stored"])

	for _, name := range []string{"legacy", "kops.example.com", "stored", "sandbox"} {
		expectUntouched(t, s, nodes[name])
		s.ScaleIn(nodes[name])
		receipt := endsAs(t, s.Drain(nodes[name]), drain.Drained)
		expect(t, receipt.Cluster == name && s.NodeObject(nodes[name]).Spec.Unschedulable, "%s: %+v", name, receipt)
	}

	instance, launched := launchInstance(s, account.InstanceSpec{Group: "stored"})
	s.Join(instance, "new", hostnameOf(instance), scene.InCluster("stored"))
	s.Drain(launched).Says("and Ready")
	s.Check(s.Account.Terminate(instance.ID))
	drainFor(s, launched, "terminated").Succeeds()
	s.Sweep()
	report := askDoctor(t, s)
	expect(t, len(report.LetIn) == 4, "the doctor was let into %v", report.LetIn)
	for _, line := range s.Logs() {
		expect(t, !strings.Contains(line.Message, `"level":"ERROR"`), "%s", line.Message)
	}
}

func askDoctor(t *testing.T, s *scene.Scene) doctor.Report {
	result, err := s.Lambda.Invoke(t.Context(), s.Name+"-doctor", []byte(`{"scope":"everything"}`))
	s.Check(err)
	var report doctor.Report
	s.Check(json.Unmarshal(result.Payload, &report))
	return report
}

func TestAKubeconfigIsRefusedClearlyAndPickedUpWhenRotated(t *testing.T) {
	s := scene.New(t, scene.Settings("clusters: [{name: sandbox, kubeconfigSecret: kubeconfig}]"))
	store := func(token string) {
		s.Account.PutSecret("kubeconfig", string(cluster.Kubeconfig(s.Cluster.URL, s.Cluster.CA, token)))
	}
	s.Account.PutSecret("kubeconfig", `{current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
clusters: [{name: c, cluster: {server: "`+s.Cluster.URL+`"}}], users: [{name: u, user: {exec: {command: aws, args: [hush-hush]}}}]}`)
	node := s.Node("a")
	s.ScaleIn(node)
	expectText(t, s.Drain(node).Fails("ClusterMisconfigured"), "the secret kubeconfig uses an exec plugin")

	store("hush-hush-expired")
	expectText(t, s.Drain(node).Redrive().Fails("RoleNotMapped"), "valid credentials in the secret kubeconfig")
	token := s.Token("rotated")
	store(token)
	endsAs(t, s.Drain(node).Redrive(), drain.Drained)
	s.StartCampaign(`{"nodes": [%q]}`, s.Node("b").Name).Succeeds()

	expectNoSecret(t, s, "hush-hush", token)
}

func TestAClusterThatAllowsNoAccessEntriesGetsAdvice(t *testing.T) {
	s := scene.New(t, scene.Undeployed())
	s.Check(s.ServeEKS(t.Context(), account.Cluster{Name: sandbox.ClusterName, AuthenticationMode: account.ModeConfigMap}, s.Cluster))

	err := s.Sandbox.Deploy(t.Context(), s.Template(""), nil)

	expectText(t, fmt.Sprint(err), "CONFIG_MAP", "authenticationMode=API_AND_CONFIG_MAP", "access: aws-auth")
	expect(t, len(hookNames(s, sandbox.GroupName)) == 0, "the failed deploy left a hook")
}

func TestDiscoveryServesTheClustersThatLetUsIn(t *testing.T) {
	s := scene.New(t, scene.Settings("discoverClusters: true"))
	s.Check(s.ServeEKS(t.Context(), account.Cluster{Name: "closed"}, s.Cluster))
	s.Check(s.Account.PutGroup(account.Group{Name: "closed", Tags: sandbox.ClusterTags("closed")}))
	open, closed := s.Node("a"), s.Node("b", scene.InGroup("closed"), scene.InCluster("closed"))
	expectText(t, s.Stack.Outputs()["HookedGroups"], "WARNING")

	s.Check(s.Account.CreateAccessEntry(sandbox.ClusterName, s.Stack.Outputs()["ClusterRoleArn"], account.Identity{Groups: []string{"node-drainer"}}))
	sweepUntil(s, "the open cluster's group is hooked", func() bool { return len(hookNames(s, sandbox.GroupName)) == 1 })
	s.ScaleIn(open)
	s.Send(spotEvent(closed, time.Now()))

	endsAs(t, s.Drain(open), drain.Drained)
	endsAs(t, s.Drain(closed), drain.Ignored)
	expectUntouched(t, s, closed)
	expect(t, len(hookNames(s, "closed")) == 0, "a cluster that has not let us in was hooked")
}

func TestADiscoveredClusterThatDoesNotAnswerMattersOnlyIfItHasLetUsIn(t *testing.T) {
	s := scene.New(t, scene.Settings("discoverClusters: true"), scene.Proxied())
	s.Check(s.Account.CreateAccessEntry(sandbox.ClusterName, s.Stack.Outputs()["ClusterRoleArn"], account.Identity{Groups: []string{"node-drainer"}}))
	walled := httptest.NewServer(http.NotFoundHandler())
	defer walled.Close()
	// It speaks no TLS, so no request gets an answer.
	s.Account.PutCluster(account.Cluster{Name: "walled", Endpoint: "https://" + walled.Listener.Addr().String(), CA: s.Cluster.CA})
	s.Check(s.Account.PutGroup(account.Group{Name: "walled", Tags: sandbox.ClusterTags("walled")}))
	theirs, err := s.Account.AddInstance(account.InstanceSpec{Group: "walled"})
	s.Check(err)
	stranger, held, noticed := scene.Node{InstanceID: theirs.ID}, s.Node("a"), s.Node("b")
	sweepUntil(s, "the open cluster's group is hooked", func() bool { return len(hookNames(s, sandbox.GroupName)) == 1 })

	s.Send(spotEvent(stranger, time.Now().Add(-100*time.Second)))
	endsAs(t, s.Drain(stranger), drain.Ignored)
	failed := func(r lambda.Record) bool { return r.Error != "" }
	expect(t, !slices.ContainsFunc(s.Lambda.Records(), failed) && len(notifications(s)) == 0, "a cluster that never let us in raised an alarm")

	s.Proxy.Close()
	s.Sweep()
	expect(t, slices.ContainsFunc(s.Lambda.Records(), failed), "the sweep kept quiet about a cluster that had let us in")
	s.ScaleIn(held)
	s.Send(spotEvent(noticed, time.Now().Add(-100*time.Second)))
	s.Drain(held).Fails("ClusterUnreachable")
	s.Drain(noticed).Fails("ClusterUnreachable")
	expectHeld(t, s, held)
}

func TestTwoStacksInOneAccountDoNotCollide(t *testing.T) {
	s := scene.New(t)
	other, err := s.DeployAs(t.Context(), s.Name+"-twin", s.Template(""), nil)
	s.Check(err)
	node := s.Node("a")
	s.Pod("web", node)

	s.ScaleIn(node)
	for _, d := range s.Drains(node, 2) {
		endsAs(t, d, drain.Drained)
	}
	s.Check(other.Delete(t.Context()))

	for _, action := range s.Account.LifecycleActions(node.InstanceID) {
		expectText(t, action.CompletedBy, "/"+action.Hook+"-Drainer")
	}
	expect(t, slices.Equal(hookNames(s, sandbox.GroupName), []string{s.Name}), "hooks: %v", hookNames(s, sandbox.GroupName))
}

func TestARoleOfTheUsersOwnInAPrivateNetwork(t *testing.T) {
	const role = "arn:aws:iam::" + account.ID + ":role/platform/drainer"
	s := scene.New(t, scene.Settings("{clusterRoleArn: '"+role+"', network: {subnets: [subnet-0a], securityGroups: [sg-0b]}}"), scene.Undeployed())
	s.Check(s.ServeEKS(t.Context(), account.Cluster{Name: sandbox.ClusterName, SecurityGroup: "sg-0c", Private: true}, s.Cluster))
	s.Check(s.Account.PutRole(account.Role{ARN: role, Trust: []byte(
		`{"Statement":[{"Effect":"Allow","Action":"sts:AssumeRole","Principal":{"AWS":"arn:aws:iam::` + account.ID + `:root"}}]}`)}))
	s.Check(s.Account.CreateAccessEntry(sandbox.ClusterName, role, account.Identity{Groups: []string{"node-drainer"}}))
	s.Deploy()
	node := s.Node("a")

	s.Check(s.Bus.FireSchedules(t.Context()))
	for _, function := range s.Stack.Resources("AWS::Lambda::Function") {
		called := slices.ContainsFunc(s.Lambda.Records(), func(r lambda.Record) bool { return r.Function == function.PhysicalID && r.Error == "" })
		expect(t, called || function.Properties["VpcConfig"] == nil, "no schedule keeps %s active", function.PhysicalID)
	}
	s.ScaleIn(node)
	endsAs(t, s.Drain(node), drain.Drained)

	ingress := s.Stack.Resources("AWS::EC2::SecurityGroupIngress")[0].Properties
	expect(t, ingress["GroupId"] == "sg-0c" && ingress["SourceSecurityGroupId"] == "sg-0b", "ingress: %v", ingress)
}

func TestAWarmFunctionNeverPresentsAnExpiredToken(t *testing.T) {
	const lifetime = 15 * time.Second
	s := scene.New(t, scene.Tuned(func(o *sandbox.Options) { o.Account.SessionLifetime = lifetime }))
	first, second := s.Node("a"), s.Node("b")
	s.ScaleIn(first)
	ended := s.Drain(first).Succeeds().Stopped
	// The API server remembers a sign-in for ten seconds more.
	s.Eventually("the first sessions have expired", func() bool { return time.Since(ended) > lifetime+11*time.Second })

	s.ScaleIn(second)
	endsAs(t, s.Drain(second), drain.Drained)

	for _, signIn := range s.Account.SignIns() {
		expect(t, signIn.Err == nil, "a token was refused: %v", signIn.Err)
	}
}
