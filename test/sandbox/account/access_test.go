package account_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/lambda"
	"github.com/aws/aws-sdk-go-v2/service/sns"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/nodedrainer/node-drainer/test/sandbox/account"
)

func TestPoliciesDecideEachCall(t *testing.T) {
	f, ctx := newFixture(t, account.Options{}), t.Context()
	check(f.PutGroup(account.Group{Name: "theirs"}))
	cfg := f.role("hooks", `
		{"Effect":"Allow","Action":"autoscaling:DescribeLifecycleHooks","Resource":"arn:aws:autoscaling:*:*:*"},
		{"Effect":"Allow","Action":"autoscaling:PutLifecycleHook",
		 "Resource":"arn:aws:autoscaling:*:*:autoScalingGroup:*:autoScalingGroupName/*",
		 "Condition":{"StringEquals":{"autoscaling:ResourceTag/cluster":"prod"}}}`)
	client := autoscaling.NewFromConfig(cfg)
	put := func(group string) string {
		return code(client.PutLifecycleHook(ctx, &autoscaling.PutLifecycleHookInput{
			AutoScalingGroupName: &group, LifecycleHookName: new("ours"), LifecycleTransition: new(string(account.Terminating)),
		}))
	}

	equal(t, "our group", put("workers"), "")
	equal(t, "a group without the tag", put("theirs"), "AccessDenied")
	equal(t, "a describe granted on groups, not on *", code(client.DescribeLifecycleHooks(ctx,
		&autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: new("workers")})), "AccessDenied")
	equal(t, "EC2", code(ec2.NewFromConfig(cfg).DescribeInstances(ctx, nil)), "UnauthorizedOperation")
	equal(t, "EKS", code(eks.NewFromConfig(cfg).ListClusters(ctx, nil)), "AccessDeniedException")
	equal(t, "SNS", code(sns.NewFromConfig(cfg).Publish(ctx,
		&sns.PublishInput{TopicArn: new(f.CreateTopic("alerts")), Message: new("hello")})), "AuthorizationError")

	restore := must(f.Revoke(roleARN("hooks"), "autoscaling:PutLifecycleHook"))
	equal(t, "revoked", put("workers"), "AccessDenied")
	restore()
	equal(t, "restored", put("workers"), "")

	call := f.Calls()[1]
	equal(t, "the log", []string{call.Role, call.Action, call.Params["AutoScalingGroupName"], call.ErrorCode},
		[]string{roleARN("hooks"), "autoscaling:PutLifecycleHook", "theirs", "AccessDenied"})
	equal(t, "grants", f.Grants(), []account.Grant{
		{Role: roleARN("hooks"), Action: "autoscaling:DescribeLifecycleHooks"},
		{Role: roleARN("hooks"), Action: "autoscaling:PutLifecycleHook", Used: true},
	})
}

func TestSignaturesAndSessions(t *testing.T) {
	f, ctx := newFixture(t, account.Options{SessionLifetime: time.Nanosecond}), t.Context()
	whoAmI := func(c account.Credentials) string {
		return code(sts.NewFromConfig(f.config(c)).GetCallerIdentity(ctx, nil))
	}
	mistyped := f.AdminCredentials()
	mistyped.SecretAccessKey += "x"
	equal(t, "the right secret", whoAmI(f.AdminCredentials()), "")
	equal(t, "a wrong secret", whoAmI(mistyped), "SignatureDoesNotMatch")
	equal(t, "another account's key", whoAmI(account.New(account.Options{}).AdminCredentials()), "InvalidClientTokenId")

	check(f.PutRole(account.Role{ARN: roleARN("access"), Trust: json.RawMessage(`{"Statement":{
		"Effect":"Allow","Action":"sts:AssumeRole","Principal":{"AWS":"arn:aws:iam::111122223333:root"},
		"Condition":{"ArnLike":{"aws:PrincipalArn":"arn:aws:iam::*:role/step-*"}}}}`)}))
	assume := func(cfg aws.Config) (*sts.AssumeRoleOutput, error) {
		return sts.NewFromConfig(cfg).AssumeRole(ctx, &sts.AssumeRoleInput{RoleArn: new(roleARN("access")), RoleSessionName: new("test")})
	}
	const mayAssume = `{"Effect":"Allow","Action":"sts:AssumeRole","Resource":"*"}`
	equal(t, "not trusted", code(assume(f.role("stranger", mayAssume))), "AccessDenied")
	equal(t, "not allowed", code(assume(f.role("step-idle", ""))), "AccessDenied")
	c := must(assume(f.role("step-evict", mayAssume))).Credentials
	equal(t, "an expired session", whoAmI(account.Credentials{
		AccessKeyID: *c.AccessKeyId, SecretAccessKey: *c.SecretAccessKey, SessionToken: *c.SessionToken,
	}), "ExpiredToken")
}

func TestFaultsComeBeforeOrAfterTheEffect(t *testing.T) {
	f := newFixture(t, account.Options{})
	id := f.addWorker()
	terminate := func(fault account.Fault) string {
		f.SetFaults(func(account.Call) account.Fault { return fault })
		return code(ec2.NewFromConfig(f.admin).TerminateInstances(t.Context(), &ec2.TerminateInstancesInput{InstanceIds: []string{id}}))
	}
	equal(t, "before", terminate(account.Fault{Fail: account.Throttle}), "RequestLimitExceeded")
	equal(t, "state", f.Instance(id).State, account.Running)
	equal(t, "after", terminate(account.Fault{Fail: account.ServerError, AfterEffect: true}), "InternalError")
	equal(t, "applied", []bool{f.Calls()[0].Applied, f.Calls()[1].Applied}, []bool{false, true})
	f.awaitLifecycle(id, "Terminated")
}

func TestMountedHandlersShareTheLogAndFaults(t *testing.T) {
	f := newFixture(t, account.Options{})
	function := "arn:aws:lambda:us-east-1:111122223333:function:doctor"
	f.Mount("lambda", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if failure, ok := errors.AsType[*account.Error](f.Authorize(r, "lambda:InvokeFunction", function)); ok {
			w.Header().Set("X-Amzn-Errortype", failure.Code)
			w.WriteHeader(failure.Status)
		}
	}))
	invoke := func(cfg aws.Config) string {
		return code(lambda.NewFromConfig(cfg).Invoke(t.Context(), &lambda.InvokeInput{FunctionName: &function, Payload: []byte("{}")}))
	}
	equal(t, "allowed", invoke(f.admin), "")
	equal(t, "denied", invoke(f.role("idle", "")), "AccessDeniedException")
	equal(t, "logged", f.Calls()[1].ErrorCode, "AccessDeniedException")
	f.SetFaults(func(account.Call) account.Fault { return account.Fault{Fail: account.Throttle, AfterEffect: true} })
	equal(t, "failed late", invoke(f.admin), "TooManyRequestsException")
}

const stsURL = "https://sts.us-east-1.amazonaws.com/?Action=GetCallerIdentity&Version=2011-06-15&X-Amz-Expires=60"

// token presigns a URL with the SDK's signer. Nothing is sent to it.
func token(cfg aws.Config, url, clusterID string, age time.Duration) string {
	const emptyBody = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
	ctx := context.Background()
	r := must(http.NewRequest(http.MethodGet, url, nil))
	if clusterID != "" {
		r.Header.Set("x-k8s-aws-id", clusterID)
	}
	signed, _, err := v4.NewSigner().PresignHTTP(ctx, must(cfg.Credentials.Retrieve(ctx)), r, emptyBody, "sts", account.Region, time.Now().Add(-age))
	check(err)
	return "k8s-aws-v1." + base64.RawURLEncoding.EncodeToString([]byte(signed))
}

func TestTokenChecks(t *testing.T) {
	f := newFixture(t, account.Options{})
	cfg := f.role("access", "")
	f.PutCluster(account.Cluster{Name: "prod"})
	check(f.CreateAccessEntry("prod", roleARN("access"), account.Identity{Groups: []string{"node-drainer"}}))

	good := token(cfg, stsURL, "prod", 10*time.Minute)
	username, groups, err := f.Authenticate(good)
	check(err)
	equal(t, "identity", append(groups, username), []string{"node-drainer", "arn:aws:sts::111122223333:assumed-role/access/function"})
	_, _, err = account.New(account.Options{}).Authenticate(good)
	equal(t, "foreign to another account", errors.Is(err, account.ErrForeignToken), true)

	changed := func(from, to string) string { return token(cfg, strings.Replace(stsURL, from, to, 1), "prod", 0) }
	for reason, bad := range map[string]string{
		"not https":          changed("https", "http"),
		"is not STS":         changed("sts.us-east-1.amazonaws.com", "sts.example"),
		"the path":           changed("/?", "/x?"),
		`Expires is ""`:      changed("&X-Amz-Expires=60", ""),
		`Expires is "901"`:   changed("=60", "=901"),
		"Extra is not":       changed("?", "?Extra=1&"),
		"the signed headers": token(cfg, stsURL, "", 0),
		"fits no cluster":    token(cfg, stsURL, "dev", 0),
		"15 minutes":         token(cfg, stsURL, "prod", 16*time.Minute),
		"no access entry":    token(f.role("stranger", ""), stsURL, "prod", 0),
	} {
		if _, _, err := f.Authenticate(bad); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("got %v, want a refusal with %q", err, reason)
		}
	}
}

func TestEntriesAndMappings(t *testing.T) {
	f := newFixture(t, account.Options{})
	signsIn := func(cfg aws.Config, clusterID string) bool {
		_, _, err := f.Authenticate(token(cfg, stsURL, clusterID, 0))
		return err == nil
	}
	cfg := f.role("team/access", "")
	f.PutCluster(account.Cluster{Name: "old", AuthenticationMode: account.ModeConfigMap})
	equal(t, "an entry in CONFIG_MAP mode is refused", f.CreateAccessEntry("old", roleARN("team/access"), account.Identity{}) != nil, true)
	f.MapRole("old", roleARN("team/access"), account.Identity{})
	equal(t, "mapped with its path", signsIn(cfg, "old"), false)
	f.MapRole("kops.example", roleARN("access"), account.Identity{})
	equal(t, "mapped without its path", signsIn(cfg, "kops.example"), true)

	f.PutCluster(account.Cluster{Name: "new", AuthenticationMode: account.ModeAPI})
	check(f.CreateAccessEntry("new", roleARN("team/access"), account.Identity{}))
	equal(t, "by entry", signsIn(cfg, "new"), true)
	f.DeleteRole(roleARN("team/access"))
	equal(t, "a role made again", signsIn(f.role("team/access", ""), "new"), false)
}
