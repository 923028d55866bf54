package v1alpha1

import "time"

// Span is a length of time such as "1h30m", or "Never".
//
// +kubebuilder:validation:Pattern=`^(([0-9]+(s|m|h))+|Never)$`
// +kubebuilder:validation:MaxLength=32
type Span string

// Never is the Span that does not end.
const Never Span = "Never"

// Duration returns the span's length, or that of fallback when the span is unset. It returns false for Never.
func (s Span) Duration(fallback Span) (time.Duration, bool) {
	if s == "" {
		s = fallback
	}
	d, err := time.ParseDuration(string(s))
	return d, err == nil
}
