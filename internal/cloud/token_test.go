package cloud

import (
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"

	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

const role = "arn:aws:iam::111122223333:role/cluster-access"

var signedAt = time.Date(2027, 2, 3, 8, 15, 0, 0, time.UTC)

// accountWithSTS returns an account whose calls all get the given answer.
func accountWithSTS(t *testing.T, region string, status int, body string) *Account {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("Action") != "AssumeRole" || r.FormValue("RoleArn") != role {
			t.Errorf("unexpected call: %v", r.Form)
		}
		w.WriteHeader(status)
		_, _ = fmt.Fprint(w, body)
	}))
	t.Cleanup(server.Close)
	return &Account{aws.Config{Region: region, BaseEndpoint: &server.URL, Credentials: credentials.NewStaticCredentialsProvider("FUNCTION", "secret", "")}}
}

func tokenFor(t *testing.T, region, clusterID string, session time.Duration) (Token, *url.URL) {
	t.Helper()
	account := accountWithSTS(t, region, http.StatusOK, `<AssumeRoleResponse><AssumeRoleResult><Credentials>
		<AccessKeyId>ASSUMED</AccessKeyId><SecretAccessKey>key</SecretAccessKey><SessionToken>session</SessionToken>
		<Expiration>`+display.Stamp(signedAt.Add(session))+`</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>`)
	token, err := account.Token(t.Context(), role, clusterID, signedAt)
	if err != nil {
		t.Fatal(err)
	}
	encoded, prefixed := strings.CutPrefix(token.Value, "k8s-aws-v1.")
	decoded, err := base64.RawURLEncoding.DecodeString(encoded)
	if !prefixed || err != nil {
		t.Fatalf("the token %q is not k8s-aws-v1. and unpadded base64url: %v", token.Value, err)
	}
	address, err := url.Parse(string(decoded))
	if err != nil {
		t.Fatal(err)
	}
	return token, address
}

func TestATokenIsWhatTheAuthenticatorDemandsInEveryPartition(t *testing.T) {
	parameters := []string{
		"Action", "Version", "X-Amz-Algorithm", "X-Amz-Credential", "X-Amz-Date", "X-Amz-Expires",
		"X-Amz-Security-Token", "X-Amz-Signature", "X-Amz-SignedHeaders",
	}
	for region, host := range map[string]string{
		"us-east-1": "sts.us-east-1.amazonaws.com", "cn-north-1": "sts.cn-north-1.amazonaws.com.cn", "us-gov-west-1": "sts.us-gov-west-1.amazonaws.com",
	} {
		_, address := tokenFor(t, region, "prod", time.Hour)
		query := address.Query()
		expires, err := strconv.Atoi(query.Get("X-Amz-Expires"))
		if address.Scheme != "https" || address.Host != host || address.Path != "/" || err != nil || expires < 0 || expires > 900 ||
			!slices.Equal(slices.Sorted(maps.Keys(query)), parameters) || query.Get("Action") != "GetCallerIdentity" ||
			query.Get("X-Amz-SignedHeaders") != "host;x-k8s-aws-id" || query.Get("X-Amz-Credential") != "ASSUMED/20270203/"+region+"/sts/aws4_request" {
			t.Errorf("%s: got %s", region, address)
		}
	}
}

func TestATokenIsSignedForOneCluster(t *testing.T) {
	prod, _ := tokenFor(t, "eu-west-1", "prod", time.Hour)
	if lab, _ := tokenFor(t, "eu-west-1", "lab", time.Hour); lab.Value == prod.Value {
		t.Error("two clusters get the same token")
	}
}

func TestATokenOutlastsTheLastStepThatMayUseIt(t *testing.T) {
	for _, session := range []time.Duration{4 * time.Minute, 15 * time.Minute, 12 * time.Hour} {
		token, _ := tokenFor(t, "eu-west-1", "prod", session)
		if diesAt := signedAt.Add(min(session, 15*time.Minute)); !token.UseUntil.After(signedAt) || !token.UseUntil.Add(timing.StepLimit).Before(diesAt) {
			t.Errorf("a session of %s: used until %s, dead at %s", session, token.UseUntil, diesAt)
		}
	}
}

func TestARefusedCallNamesTheMissingPermission(t *testing.T) {
	account := accountWithSTS(t, "eu-west-1", http.StatusForbidden, `<ErrorResponse><Error><Code>AccessDenied</Code><Message>no</Message></Error></ErrorResponse>`)
	_, err := account.Token(t.Context(), role, "prod", signedAt)
	if problem := failure.Of(Explain(err)); problem.Name != failure.IAMPermissionMissing || !strings.Contains(problem.Fix, "sts:AssumeRole") {
		t.Errorf("got %s: %v", problem.Name, problem)
	}
}
