package roll

import (
	"fmt"
	"io"
	"sync/atomic"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/nodedrainer/node-drainer/internal/display"
)

const (
	barWidth = 24
	// narrowest keeps a terminal that reports no width from cutting every line to nothing.
	narrowest = 40
)

// Live draws a roll's progress on a terminal, in place.
type Live struct {
	screen *mpb.Progress
	bar    *mpb.Bar
	latest atomic.Pointer[Progress]
}

// NewLive starts to draw. Nothing else may write to the terminal until Close.
func NewLive(terminal io.Writer) *Live {
	l := &Live{screen: mpb.New(mpb.WithOutput(terminal), mpb.WithAutoRefresh())}
	l.latest.Store(&Progress{Status: "Pending"})
	l.bar = l.screen.AddBar(0, mpb.BarWidth(barWidth),
		mpb.AppendDecorators(decor.Any(func(decor.Statistics) string { return display.Plain(l.latest.Load().Headline(), 200) })),
		mpb.BarExtender(mpb.BarFillerFunc(l.details), false))
	return l
}

// details has a line for each drain that has a summary. A line that wrapped could not be redrawn.
func (l *Live) details(w io.Writer, statistics decor.Statistics) (err error) {
	for _, drain := range l.latest.Load().Draining {
		if drain.Summary != "" && err == nil {
			_, err = fmt.Fprintln(w, display.Plain("  "+drain.String(), max(statistics.AvailableWidth, narrowest)))
		}
	}
	return err
}

// Show replaces what is drawn.
func (l *Live) Show(p Progress) {
	l.latest.Store(&p)
	l.bar.SetTotal(int64(p.Total), false)
	l.bar.SetCurrent(int64(p.Replaced))
}

// Close leaves the last picture on the terminal.
func (l *Live) Close() {
	l.bar.Abort(false)
	l.screen.Wait()
}
