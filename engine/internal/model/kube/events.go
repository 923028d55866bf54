package kube

import (
	"fmt"
	"strings"
)

// maxEventBytes is the API server's bound on an event's note; it refuses a longer one whole.
const maxEventBytes = 1024

// EventText shortens a message to what an event can hold.
func EventText(message string) string {
	if len(message) <= maxEventBytes {
		return message
	}
	return strings.ToValidUTF8(message[:maxEventBytes-len("...")], "") + "..."
}

// FirstOf lists so many names for a message, and counts the rest.
func FirstOf(most int, names []string) string {
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
