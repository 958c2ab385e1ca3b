package campaign

import (
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/landing"
)

const (
	// watchRoom is the most bytes that the document spends on workloads. Only those that a drain has not seen land
	// may use the last third.
	watchRoom = 60 << 10
	// moveSize is what one takes besides its names.
	moveSize = 130
)

// Watch is the workloads that ran on the batch's nodes. A drain's word on them is from before the reboot, the
// replacement and the soak.
type Watch struct {
	Moves []landing.Move `json:"moves,omitempty"`
	// Since is when the batch began, and LookingSince when the present wait for its workloads did.
	Since        time.Time `json:"since"`
	LookingSince time.Time `json:"lookingSince,omitzero"`
	// SoakFrom is when they were seen to run, or an alarm last fired.
	SoakFrom time.Time `json:"soakFrom,omitzero"`
	Soaked   bool      `json:"soaked,omitempty"`
}

// Open reports whether a batch has begun, and has yet to pass its checks.
func (w Watch) Open() bool { return !w.Since.IsZero() }

// LookAgain gives the next wait for the workloads its whole time.
func (w *Watch) LookAgain() { w.LookingSince = time.Time{} }

// Add takes in pods that are about to move, and reports whether there was room for them all.
func (w *Watch) Add(moves []landing.Move) (fits bool) {
	fits = true
	for _, move := range moves {
		if i := w.index(move); i >= 0 {
			w.Moves[i] = w.Moves[i].Plus(move)
		} else if !w.append(move, watchRoom*2/3) {
			fits = false
		}
	}
	return fits
}

// AddUnseen takes in the moves that a drain has ended with, and reports whether there was room for them all.
func (w *Watch) AddUnseen(moves []landing.Move) (fits bool) {
	fits = true
	for _, m := range moves {
		move := landing.Move{
			Kind: m.Kind, Namespace: m.Namespace, Name: m.Name, ReplicaSet: m.ReplicaSet, Up: m.Up, Down: m.Down, Begun: true, Since: m.Since,
		}
		if m.Begun && w.index(move) < 0 && !w.append(move, watchRoom) {
			fits = false
		}
	}
	return fits
}

// Served returns the workloads that had a Ready pod. What was broken before stops nothing.
func (w Watch) Served() []landing.Move {
	return slices.DeleteFunc(slices.Clone(w.Moves), func(m landing.Move) bool { return m.Up == 0 })
}

func (w Watch) index(move landing.Move) int {
	return slices.IndexFunc(w.Moves, func(m landing.Move) bool { return m.ID() == move.ID() })
}

func (w *Watch) append(move landing.Move, room int) bool {
	moves := append(slices.Clip(w.Moves), move)
	for _, m := range moves {
		room -= moveSize + len(m.Kind) + len(m.Namespace) + len(m.Name) + len(m.ReplicaSet)
	}
	if room >= 0 {
		w.Moves = moves
	}
	return room >= 0
}
