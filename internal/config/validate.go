package config

import (
	"cmp"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nodedrainer/node-drainer/internal/timing"
)

// RetentionDays lists the retention periods that CloudWatch Logs offers.
var RetentionDays = []int{1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557, 2922, 3288, 3653}

const (
	clusterName  = `[A-Za-z0-9][\w.-]{0,99}`
	aClusterName = "a cluster's name: up to 100 of A-Z, a-z, 0-9, dot, hyphen and underscore"
)

// Validate fills in what follows from other keys, and reports every value that cannot work.
func (s *Settings) Validate() error {
	var v validation
	if len(s.Clusters) == 0 && !s.DiscoverClusters {
		v.refuse("clusters", "no cluster to serve: pass -c cluster=NAME, list it in drainer.yaml, or set discoverClusters")
	}
	return append(v.mistakes, s.check()...).report()
}

// check is Validate for settings that may yet be given a cluster.
func (s *Settings) check() mistakes {
	var v validation
	s.Clusters = slices.Clone(s.Clusters)
	listed := map[string]bool{}
	for i := range s.Clusters {
		key := fmt.Sprintf("clusters[%d].", i)
		v.cluster(key, &s.Clusters[i])
		name := s.Clusters[i].Name
		if listed[name] && name != "" {
			v.refuse(key+"name", "%s is listed twice", quote(name))
		}
		listed[name] = true
	}
	if (len(s.Network.Subnets) == 0) != (len(s.Network.SecurityGroups) == 0) {
		v.refuse("network", "subnets and securityGroups go together: set both")
	}
	v.each("network.subnets", s.Network.Subnets, `subnet-[0-9a-f]+`, "a subnet ID")
	v.each("network.securityGroups", s.Network.SecurityGroups, `sg-[0-9a-f]+`, "a security group ID")
	v.each("hooks.groups", s.Hooks.Groups, `[^:*?$]{1,255}`, "an Auto Scaling group's name")
	v.optional("clusterRoleArn", s.ClusterRoleARN, `arn:[a-z-]+:iam::\d{12}:role/[\w+=,.@/-]+`, "a role's ARN")
	v.campaigns(s.Campaigns)
	v.optional("hooks.name", s.Hooks.Name, `[A-Za-z0-9_/-]{1,255}`, "a lifecycle hook's name")
	v.optional("hooks.tag", s.Hooks.Tag, `[^=]+(=.*)?`, "KEY or KEY=VALUE")
	v.each("existing.accessEntries", s.Existing.AccessEntries, clusterName, aClusterName)
	v.each("existing.ingressRules", s.Existing.IngressRules, clusterName, aClusterName)
	v.each("existing.logGroups", s.Existing.LogGroups, FunctionLogs+"|"+StateMachineLogs, FunctionLogs+" or "+StateMachineLogs)
	v.secret("notify.webhookSecret", s.Notify.WebhookSecret)
	v.between("hooks.heartbeatTimeout", s.Hooks.HeartbeatTimeout, 30*time.Second, 2*time.Hour)
	v.between("launch.timeout", s.Launch.Timeout, time.Second, time.Hour)
	v.between("notify.blockedAfter", s.Notify.BlockedAfter, time.Second, timing.LongestHook)
	v.choice("mode", cmp.Or(s.Mode, Act))
	v.choice("refresh.onFailure", s.Refresh.OnFailure)
	v.overridable(*s)
	v.policies(*s)
	if !slices.Contains(RetentionDays, s.LogRetentionDays) {
		v.refuse("logRetentionDays", "%d is not one of %v", s.LogRetentionDays, RetentionDays)
	}
	return v.mistakes
}

// Actions returns the action of each trigger, by its key under events.
func (e Events) Actions() map[string]Action {
	return map[string]Action{
		"termination": e.Termination, "spot": e.Spot, "capacityReservation": e.CapacityReservation,
		"rebalance": e.Rebalance, "stateChange": e.StateChange, "maintenance": e.Maintenance,
	}
}

type validation struct{ mistakes mistakes }

func (v *validation) refuse(key, format string, args ...any) {
	v.mistakes = append(v.mistakes, mistake{key: key, reason: fmt.Sprintf(format, args...)})
}

func (v *validation) cluster(key string, c *Cluster) {
	v.match(key+"name", c.Name, clusterName, aClusterName)
	switch {
	case c.Access != "":
		v.choice(key+"access", c.Access)
	case c.KubeconfigSecret != "":
		c.Access = Kubeconfig
	case c.Endpoint != "":
		c.Access = IAMAuthenticator
	default:
		c.Access = AccessEntry
	}
	if (c.Access == Kubeconfig) != (c.KubeconfigSecret != "") {
		v.refuse(key+"kubeconfigSecret", "is needed with access: kubeconfig, and only then")
	}
	v.secret(key+"kubeconfigSecret", c.KubeconfigSecret)
	if c.Access != IAMAuthenticator {
		if c.Endpoint != "" || c.CA != "" || c.ClusterID != "" {
			v.refuse(key+"access", "endpoint, ca and clusterId go with iam-authenticator, not %s", c.Access)
		}
		return
	}
	if endpoint, err := url.Parse(c.Endpoint); err != nil || endpoint.Scheme != "https" || endpoint.Host == "" || endpoint.User != nil {
		v.refuse(key+"endpoint", "expected the API server's https URL, without a user name")
	}
	if decoded, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(c.CA), "")); err == nil {
		c.CA = string(decoded)
	}
	if !x509.NewCertPool().AppendCertsFromPEM([]byte(c.CA)) || strings.Contains(c.CA, "PRIVATE KEY") {
		v.refuse(key+"ca", "expected the CA's certificate, and no key, as PEM or base64 of PEM")
	}
}

func (v *validation) campaigns(c Campaigns) {
	const mostNodeRoles = 10
	for i, right := range c.Allow {
		v.choice(fmt.Sprintf("campaigns.allow[%d]", i), right)
	}
	if c.Allows(MayRun) && !c.Allows(MayReboot) {
		v.refuse("campaigns.allow", "a document is run only before a reboot: list reboot too")
	}
	if len(c.NodeRoles) > mostNodeRoles {
		v.refuse("campaigns.nodeRoles", "there are %d, and the limit is %d: end a name with *", len(c.NodeRoles), mostNodeRoles)
		return
	}
	v.each("campaigns.nodeRoles", c.NodeRoles, `arn:[a-z-]+:iam::\d{12}:role/[\w+=.@/-]{1,120}\*?`, "a role's ARN, which may end with *")
}

// overridable checks the sections that a policy can have too.
func (v *validation) overridable(s Settings) {
	const hookLimit = timing.LongestHook
	v.each("loadBalancers.targetGroups", s.LoadBalancers.TargetGroups,
		`[A-Za-z0-9-]{1,32}|arn:[^/]+:targetgroup/[A-Za-z0-9-]+/[0-9a-f]+`, "a target group's name or ARN")
	v.each("loadBalancers.classic", s.LoadBalancers.Classic, `[A-Za-z0-9-]{1,32}`, "a classic balancer's name")
	v.between("drain.timeout", s.Drain.Timeout, time.Second, hookLimit)
	v.between("drain.holdFor", s.Drain.HoldFor, 0, hookLimit)
	v.between("drain.stuckAfter", s.Drain.StuckAfter, time.Second, time.Hour)
	v.between("drain.keepServing", s.Drain.KeepServing, 0, hookLimit)
	// The kubelet makes a pod Ready again every 10 s, so a longer wait would seldom end.
	v.between("drain.proxyLag", s.Drain.ProxyLag, 0, 7*time.Second)
	v.between("volumes.maxWait", s.Volumes.MaxWait, 0, time.Hour)
	v.between("loadBalancers.leadTime", s.LoadBalancers.LeadTime, 0, time.Hour)
	v.between("loadBalancers.maxWait", s.LoadBalancers.MaxWait, time.Second, 2*time.Hour)
	v.between("loadBalancers.albLag", s.LoadBalancers.ALBLag, 0, 15*time.Minute)
	v.between("loadBalancers.nlbLag", s.LoadBalancers.NLBLag, 0, 15*time.Minute)
	v.between("events.maintenanceLeadTime", s.Events.MaintenanceLeadTime, time.Minute, hookLimit)
	v.between("events.restoreAfter", s.Events.RestoreAfter, time.Second, hookLimit)
	v.choice("drain.onTimeout", s.Drain.OnTimeout)
	actions := s.Events.Actions()
	for _, name := range slices.Sorted(maps.Keys(actions)) {
		v.choice("events."+name, actions[name])
	}
	if s.Drain.MaxConcurrent < 1 || s.Drain.MaxConcurrent > 500 {
		v.refuse("drain.maxConcurrent", "%d is not between 1 and 500", s.Drain.MaxConcurrent)
	}
	v.gates(s.Drain)
	v.steps(s.Steps)
}

func (v *validation) between(key string, value Duration, least, most time.Duration) {
	if value.Std() < least || value.Std() > most {
		v.refuse(key, "%s is not between %s and %s", value, Duration(least), Duration(most))
	}
}

func (v *validation) choice(key string, value Choice) {
	if !slices.Contains(value.Choices(), fmt.Sprint(value)) {
		v.refuse(key, "%s is not one of %s", quote(fmt.Sprint(value)), strings.Join(value.Choices(), ", "))
	}
}

// secret does not repeat the value, which may be the secret itself, pasted by mistake.
func (v *validation) secret(key, value string) {
	if value != "" && !matches(value, `(arn:[a-z-]+:secretsmanager:[a-z0-9-]+:\d{12}:secret:)?[\w/+=.@-]{1,512}`) {
		v.refuse(key, "expected the name or ARN of a Secrets Manager secret, not its content")
	}
}

func (v *validation) each(key string, values []string, pattern, what string) {
	for i, value := range values {
		v.match(fmt.Sprintf("%s[%d]", key, i), value, pattern, what)
	}
}

func (v *validation) optional(key, value, pattern, what string) {
	if value != "" {
		v.match(key, value, pattern, what)
	}
}

func (v *validation) match(key, value, pattern, what string) {
	if value == "" {
		v.refuse(key, "has no value: expected %s", what)
	} else if !matches(value, pattern) {
		v.refuse(key, "%s is not %s", quote(value), what)
	}
}

// patterns keeps each compiled pattern, since a list may have thousands of items. They are compiled
// on first use, so that no function pays for them when it starts.
var patterns sync.Map

// matches lets the CDK's placeholders pass: a token, whose value is not known until the deploy, and
// the answer that a look-up gives until the CDK has made it and synthesizes again.
func matches(value, pattern string) bool {
	if strings.Contains(value, "${Token[") || strings.HasPrefix(value, "dummy-value-for-") {
		return true
	}
	compiled, known := patterns.Load(pattern)
	if !known {
		compiled, _ = patterns.LoadOrStore(pattern, regexp.MustCompile(`^(?:`+pattern+`)$`))
	}
	return compiled.(*regexp.Regexp).MatchString(value)
}

const (
	// maxMistakes is more than the settings have keys. A file with more is not a settings file.
	maxMistakes = 100
	// quotedSize is how many characters of a value an error repeats.
	quotedSize = 80
)

// mistake is one line of an error. Settings that came from no file have no line numbers.
type mistake struct {
	line        int
	key, reason string
}

func (m mistake) Error() string {
	text := m.reason
	if m.key != "" {
		text = m.key + ": " + text
	}
	if m.line > 0 {
		text = fmt.Sprintf("line %d: %s", m.line, text)
	}
	return text
}

type mistakes []mistake

// report returns an error with a line for each mistake, or nil.
func (all mistakes) report() error {
	slices.SortStableFunc(all, func(a, b mistake) int { return cmp.Compare(a.line, b.line) })
	var lines []error
	for _, m := range all[:min(len(all), maxMistakes)] {
		lines = append(lines, m)
	}
	if len(all) > maxMistakes {
		lines = append(lines, fmt.Errorf("there are more mistakes than these %d", maxMistakes))
	}
	return errors.Join(lines...)
}

// quote repeats a user's value on one line, cut short.
func quote(value string) string {
	start := fmt.Sprintf("%.*s", quotedSize, value)
	if len(start) < len(value) {
		start += "…"
	}
	return strconv.Quote(start)
}
