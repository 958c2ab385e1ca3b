package refresh

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/internal/asg"
	"github.com/nodedrainer/node-drainer/internal/config"
)

// unhookedCanaryWait is the default where no launch hook holds the next batch for the canary.
const unhookedCanaryWait = 3 * time.Minute

// Plan is how a roll's refresh is started. It launches before it terminates, and takes a canary first.
type Plan struct {
	SurgePercent int             `json:"surgePercent"`
	CanaryWait   config.Duration `json:"canaryWait"`
	Warmup       config.Duration `json:"warmup"`
	SkipMatching bool            `json:"skipMatching"`
	// Soak is the rest after each batch.
	Soak config.Duration `json:"soak,omitempty"`
	// Version is that of the launch template to change to, if the refresh brings one.
	Version string `json:"version,omitempty"`
}

// PlanFor takes a nil canaryWait for the default.
func PlanFor(group asg.Group, surge Surge, hook config.Launch, canaryWait *config.Duration) Plan {
	plan := Plan{SurgePercent: surge.PercentOf(group.DesiredInstances())}
	// With the launch hook, an instance that is in service is a Node that takes pods, and needs no more time.
	if !hook.Enabled {
		plan.CanaryWait, plan.Warmup = config.Duration(unhookedCanaryWait), config.Duration(group.Warmup)
	}
	if canaryWait != nil {
		plan.CanaryWait = *canaryWait
	}
	return plan
}

// Checkpoints returns the percentages at which the refresh rests, and for how long. It has one delay for them all.
func (p Plan) Checkpoints() (percentages []int32, delay time.Duration) {
	percentages = []int32{CanaryPercent}
	for at := CanaryPercent + p.SurgePercent; p.Soak > 0 && at < 100; at += p.SurgePercent {
		percentages = append(percentages, int32(at))
	}
	return append(percentages, 100), max(p.CanaryWait, p.Soak).Std()
}

// DefaultSurge is that of a roll which names none.
var DefaultSurge = Surge{Count: 10, Percent: true}

// Surge is the value of --surge or --parallel: how many instances are taken at a time.
type Surge struct {
	Count   int
	Percent bool
}

func (s *Surge) String() string {
	if s.Percent {
		return fmt.Sprint(s.Count, "%")
	}
	return strconv.Itoa(s.Count)
}

// Type implements pflag.Value.
func (s *Surge) Type() string { return "N|N%" }

// Set implements pflag.Value.
func (s *Surge) Set(text string) error {
	number, percent := strings.CutSuffix(strings.TrimSpace(text), "%")
	count, err := strconv.ParseUint(strings.TrimSpace(number), 10, 16)
	if err != nil || count == 0 || percent && count > 100 {
		return errors.New("write a number of instances, such as 5, or a share from 1% to 100%")
	}
	*s = Surge{int(count), percent}
	return nil
}

// MarshalJSON writes it as text.
func (s Surge) MarshalJSON() ([]byte, error) { return []byte(strconv.Quote(s.String())), nil }

// UnmarshalJSON takes a number too.
func (s *Surge) UnmarshalJSON(text []byte) error { return s.Set(strings.Trim(string(text), `"`)) }

// Of returns how many that is of a total. It is at least one.
func (s Surge) Of(total int) int {
	if s.Percent {
		return max(total*s.Count/100, 1)
	}
	return max(s.Count, 1)
}

// PercentOf returns the surge as Auto Scaling takes it, in whole percent of the desired capacity.
func (s Surge) PercentOf(desired int) int {
	if s.Percent {
		return s.Count
	}
	return min(divideUp(100*s.Count, max(desired, 1)), 100)
}

// AtATime is how many instances that comes to.
func (s Surge) AtATime(desired int) int { return max(desired*s.PercentOf(desired)/100, 1) }

// CanaryPercent is the first checkpoint. Auto Scaling has none below 1%.
const CanaryPercent = 1

// Canaries returns how many of a group's old instances go first: one for each hundred of the group. A
// checkpoint counts all that are up to date, so where some are, it may have been reached from the start.
func Canaries(old, size int) int { return max(divideUp(size*CanaryPercent, 100)-(size-old), 0) }

func divideUp(a, b int) int { return (a + b - 1) / b }
