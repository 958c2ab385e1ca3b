package account_test

import (
	"encoding/json"
	"errors"
	"net/http/httptest"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/smithy-go"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
)

// fixture is an account behind a local server, with the group "workers".
type fixture struct {
	*account.Account
	t     *testing.T
	url   string
	admin aws.Config

	mu     sync.Mutex
	events []event
}

type event struct {
	Type   string `json:"detail-type"`
	Detail map[string]any
}

func newFixture(t *testing.T, options account.Options) *fixture {
	t.Parallel()
	f := &fixture{t: t}
	options.TransitionTime = 10 * time.Millisecond
	options.OnEvent = func(raw []byte) {
		var e event
		check(json.Unmarshal(raw, &e))
		f.mu.Lock()
		defer f.mu.Unlock()
		f.events = append(f.events, e)
	}
	f.Account = account.New(options)
	server := httptest.NewServer(f.Account)
	t.Cleanup(server.Close)
	t.Cleanup(f.Close)
	f.url = server.URL
	f.admin = f.config(f.AdminCredentials())
	check(f.PutGroup(account.Group{Name: "workers", Tags: map[string]string{"cluster": "prod"}}))
	return f
}

func (f *fixture) config(c account.Credentials) aws.Config {
	return aws.Config{
		Region:           account.Region,
		BaseEndpoint:     &f.url,
		Credentials:      credentials.NewStaticCredentialsProvider(c.AccessKeyID, c.SecretAccessKey, c.SessionToken),
		HTTPClient:       cloud.WholeAnswers(awshttp.NewBuildableClient()),
		RetryMaxAttempts: 1,
	}
}

func roleARN(name string) string { return "arn:aws:iam::" + account.ID + ":role/" + name }

// role creates a role with the given policy statements, and returns a configuration that acts in it.
func (f *fixture) role(name, statements string) aws.Config {
	policy := json.RawMessage(`{"Statement":[` + statements + `]}`)
	check(f.PutRole(account.Role{ARN: roleARN(name), Policies: []json.RawMessage{policy}}))
	return f.config(must(f.Credentials(roleARN(name))))
}

func (f *fixture) addWorker() string {
	return must(f.AddInstance(account.InstanceSpec{Group: "workers"})).ID
}

func (f *fixture) await(what string, holds func() bool) {
	f.t.Helper()
	for giveUp := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(giveUp) {
			f.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (f *fixture) awaitLifecycle(id, state string) {
	f.t.Helper()
	f.await(state, func() bool { return f.Instance(id).LifecycleState == state })
}

// awaitEvent returns the detail of the first event of a type.
func (f *fixture) awaitEvent(detailType string) (detail map[string]any) {
	f.t.Helper()
	f.await(detailType, func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		if at := slices.IndexFunc(f.events, func(e event) bool { return e.Type == detailType }); at >= 0 {
			detail = f.events[at].Detail
		}
		return detail != nil
	})
	return detail
}

// code returns the AWS error code of a call, or "" if it succeeded.
func code(_ any, err error) string {
	if err == nil {
		return ""
	}
	if failure, ok := errors.AsType[smithy.APIError](err); ok {
		return failure.ErrorCode()
	}
	return err.Error()
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
