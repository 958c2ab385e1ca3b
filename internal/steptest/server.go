package steptest

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/nodedrainer/node-drainer/deploy"
	"github.com/nodedrainer/node-drainer/internal/apiserver"
	"github.com/nodedrainer/node-drainer/internal/config"
)

const patience = apiserver.Patience

// shared is the test binary's one server. Main sets it.
var shared *server

// Main is the TestMain of a package whose tests call NewInCluster. It runs an API server around them.
func Main(m *testing.M) {
	if err := runWithServer(m); err != nil {
		fmt.Fprintln(os.Stderr, "cannot start the API server:", err)
		os.Exit(1)
	}
}

// runWithServer need not return the tests' result: the test binary exits with it when TestMain returns.
func runWithServer(m *testing.M) error {
	dir, err := os.MkdirTemp("", "steptest")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }() // A folder that is left over fails no test.
	shared = &server{adminToken: rand.Text(), drainerToken: rand.Text(), strangerToken: rand.Text()}
	if err := shared.start(dir); err != nil {
		return err
	}
	defer shared.Stop()
	if err := shared.applyRBAC(); err != nil {
		return err
	}
	m.Run()
	return nil
}

// server is etcd and kube-apiserver alone. With no controller and no kubelet, only a test or the
// function under test ever changes an object.
type server struct {
	*apiserver.Server
	// The drainer is in the group that deploy/rbac.yaml binds, and the stranger in none.
	adminToken, drainerToken, strangerToken string
}

func (s *server) start(dir string) error {
	tools, err := findTools()
	if err != nil {
		return err
	}
	s.Server, err = apiserver.Start(context.Background(), apiserver.Options{
		Etcd: filepath.Join(tools, "bin", "etcd"), APIServer: filepath.Join(tools, "conda", "bin", "kube-apiserver"), Dir: dir, DataDir: dir,
		// A lone member has nobody to wait for before it elects itself.
		EtcdFlags: []string{"--heartbeat-interval=10", "--election-timeout=100"},
		Flags: []string{
			// Each of these leaves work for a controller, and there is none.
			"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection",
			// A cache lags by the wall clock, and a test's clock can pass minutes in that moment. The sandbox's server has one.
			"--watch-cache=false",
		},
		Users: []apiserver.User{
			{Name: "admin", Group: "system:masters", Token: s.adminToken},
			{Name: "drainer", Group: config.KubernetesGroup, Token: s.drainerToken},
			{Name: "stranger", Token: s.strangerToken},
		},
		// The servers live for seconds, so memory is a fair price for a quicker start.
		Env: []string{"GOGC=400"},
		Start: func(cmd *exec.Cmd) error {
			cmd.SysProcAttr = diesWithUs()
			return cmd.Start()
		},
	})
	return err
}

// findTools looks upwards for the checkout, since a test runs in its package's folder.
func findTools() (string, error) {
	dir, err := os.Getwd()
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return filepath.Join(dir, ".tools"), err
}

func (s *server) kubeconfig(token string) string {
	return string(apiserver.Kubeconfig(s.URL, s.CA, token))
}

func (s *server) applyRBAC() error {
	for decoder := yaml.NewDecoder(strings.NewReader(deploy.RBAC)); ; {
		var object map[string]any
		if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
			// The default namespace is made after the server is ready, and the authorizer learns of both bindings through a cache.
			ctx := context.Background()
			probe := json.RawMessage(`{"metadata": {"name": "probe"}}`)
			if err := s.request(s.adminToken, http.MethodPost, leasesPath, probe, nil); err != nil {
				return err
			}
			return errors.Join(s.AwaitReadable(ctx, s.adminToken, "/api/v1/namespaces/default"),
				s.AwaitReadable(ctx, s.drainerToken, nodesPath), s.AwaitReadable(ctx, s.drainerToken, leasesPath+"/probe"))
		} else if err != nil {
			return fmt.Errorf("read the RBAC manifest: %w", err)
		}
		path := fmt.Sprint("/apis/", object["apiVersion"])
		if object["apiVersion"] == "v1" {
			path = "/api/v1"
		}
		if namespace, namespaced := object["metadata"].(map[string]any)["namespace"]; namespaced {
			path += fmt.Sprint("/namespaces/", namespace)
		}
		if err := s.request(s.adminToken, http.MethodPost, path+"/"+strings.ToLower(fmt.Sprint(object["kind"]))+"s", object, nil); err != nil {
			return err
		}
	}
}

// request speaks plain JSON, because a clientset would slow down the linking of every test binary.
// A string takes the answer as it is.
func (s *server) request(token, method, path string, body, into any) error {
	var text []byte
	if body != nil {
		var err error
		if text, err = json.Marshal(body); err != nil {
			return err
		}
	}
	request, err := http.NewRequest(method, s.URL+path, bytes.NewReader(text))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := s.Client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(response.Body)
	switch {
	case response.StatusCode >= http.StatusMultipleChoices:
		return fmt.Errorf("%s %s: %s: %s", method, path, response.Status, answer)
	case err != nil || into == nil:
		return err
	}
	if text, wanted := into.(*string); wanted {
		*text = string(answer)
		return nil
	}
	return json.Unmarshal(answer, into)
}
