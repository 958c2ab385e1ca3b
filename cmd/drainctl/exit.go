package main

import "fmt"

// The exit codes. They let a script tell bad news from no news.
const (
	exitBadNews     = 1
	exitUsage       = 2
	exitTrouble     = 3
	exitInterrupted = 130
)

// exitError is an error with a code other than exitTrouble.
type exitError struct {
	error
	code int
}

// badNews ends a command that did its work, and found that all is not well.
func badNews(format string, args ...any) error {
	return exitError{fmt.Errorf(format, args...), exitBadNews}
}

// misuse ends a command whose arguments make no sense.
func misuse(format string, args ...any) error {
	return exitError{fmt.Errorf(format, args...), exitUsage}
}
