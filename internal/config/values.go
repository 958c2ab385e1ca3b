package config

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Mode says whether the stack drains at all.
type Mode string

// The modes.
const (
	Act     Mode = "drain"
	Observe Mode = "observe"
)

// Choices lists the values that a user may write.
func (Mode) Choices() []string { return []string{string(Act), string(Observe)} }

// Access is a way to sign in to a cluster.
type Access string

// The ways to sign in.
const (
	AccessEntry      Access = "access-entry"
	AWSAuth          Access = "aws-auth"
	IAMAuthenticator Access = "iam-authenticator"
	Kubeconfig       Access = "kubeconfig"
	// Discovered marks an EKS cluster that the settings do not name. No user writes it.
	Discovered Access = "discovered"
)

// Choices lists the values that a user may write.
func (Access) Choices() []string {
	return []string{string(AccessEntry), string(AWSAuth), string(IAMAuthenticator), string(Kubeconfig)}
}

// OnTimeout is what a voluntary drain does when its time is up.
type OnTimeout string

// The answers to a timeout.
const (
	Fail    OnTimeout = "fail"
	Force   OnTimeout = "force"
	Abandon OnTimeout = "abandon"
)

// Choices lists the values that a user may write.
func (OnTimeout) Choices() []string { return []string{string(Fail), string(Force), string(Abandon)} }

// OnFailure is what becomes of an instance refresh that goes wrong.
type OnFailure string

// The answers to such a failure.
const (
	Continue OnFailure = "continue"
	Cancel   OnFailure = "cancel"
)

// Choices lists the values that a user may write.
func (OnFailure) Choices() []string { return []string{string(Continue), string(Cancel)} }

// Action is what a trigger does to its node.
type Action string

// The actions.
const (
	ActionDrain  Action = "drain"
	ActionCordon Action = "cordon"
	ActionTaint  Action = "taint"
	ActionIgnore Action = "ignore"
)

// Choices lists the values that a user may write.
func (Action) Choices() []string {
	return []string{string(ActionDrain), string(ActionCordon), string(ActionTaint), string(ActionIgnore)}
}

// Right is something that campaigns may do to an instance.
type Right string

// The rights.
const (
	MayReboot    Right = "reboot"
	MayRun       Right = "run"
	MayTerminate Right = "terminate"
)

// Choices lists the values that a user may write.
func (Right) Choices() []string {
	return []string{string(MayReboot), string(MayRun), string(MayTerminate)}
}

// Choice is a setting with a fixed set of values.
type Choice interface{ Choices() []string }

// Choose returns the value of choice that text names, in any letter case.
func Choose(choice Choice, text string) (string, error) {
	for _, value := range choice.Choices() {
		if strings.EqualFold(value, strings.TrimSpace(text)) {
			return value, nil
		}
	}
	return "", fmt.Errorf("%s is not one of %s", quote(text), strings.Join(choice.Choices(), ", "))
}

// Duration is a time.Duration that is written as text, such as 1h30m.
type Duration time.Duration

// Std returns the duration as the standard library's type.
func (d Duration) Std() time.Duration { return time.Duration(d) }

// String leaves out trailing zero units: 1h, not 1h0m0s.
func (d Duration) String() string {
	text := d.Std().String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText refuses a bare number, which could mean seconds or minutes.
func (d *Duration) UnmarshalText(text []byte) error {
	compact := strings.ToLower(strings.Join(strings.Fields(string(text)), ""))
	parsed, err := parseDuration(compact)
	// Without its space, "1 30m" would pass for 130 minutes.
	if err == nil && !splitsNumber(strings.Fields(string(text))) {
		*d = Duration(parsed)
		return nil
	}
	if number, err := strconv.ParseUint(compact, 10, 32); err == nil {
		return fmt.Errorf("%d has no unit: write for example %[1]ds or %[1]dm", number)
	}
	return fmt.Errorf("%s is not a duration: write for example 90s, 15m, 1h30m or 2d", quote(string(text)))
}

// parseDuration adds days of 24 hours, which come first, to the standard library's units.
func parseDuration(text string) (time.Duration, error) {
	count, rest, hasDays := strings.Cut(text, "d")
	if !hasDays {
		return time.ParseDuration(text)
	}
	days, err := strconv.ParseFloat(count, 64)
	if err != nil || strings.Trim(count, "-.0123456789") != "" {
		return 0, errors.New("no number of days")
	}
	return time.ParseDuration(strconv.FormatFloat(24*days, 'f', -1, 64) + "h" + rest)
}

func splitsNumber(words []string) bool {
	const digits = "0123456789."
	for i := 1; i < len(words); i++ {
		if strings.TrimRight(words[i-1], digits) != words[i-1] && strings.TrimLeft(words[i], digits) != words[i] {
			return true
		}
	}
	return false
}
