package purlin.disruption_test

import data.purlin.disruption

denied(at, reason, params) if {
	some _ in disruption.deny with input as {"now": time.parse_rfc3339_ns(at), "reason": reason, "params": params}
}

# 2 March 2026 is a Monday.
test_the_hours_include_their_start_and_not_their_end if {
	not denied("2026-03-02T08:59:59Z", "Drifted", {})
	denied("2026-03-02T09:00:00Z", "Drifted", {})
	denied("2026-03-02T16:59:59Z", "Drifted", {})
	not denied("2026-03-02T17:00:00Z", "Drifted", {})
}

test_weekends_are_free if not denied("2026-03-01T12:00:00Z", "Underutilized", {})

test_empty_nodes_may_always_go if not denied("2026-03-02T12:00:00Z", "Empty", {})

test_days_and_hours_are_those_of_the_time_zone if {
	denied("2026-03-01T23:00:00Z", "Drifted", {"timeZone": "Australia/Sydney"})
	not denied("2026-03-02T12:00:00Z", "Drifted", {"timeZone": "Australia/Sydney"})
}

test_hours_may_run_past_midnight if {
	night := {"start": "22:00", "end": "06:00", "days": ["Monday"]}
	not denied("2026-03-02T05:00:00Z", "Drifted", night)
	denied("2026-03-02T23:00:00Z", "Drifted", night)
	denied("2026-03-03T05:00:00Z", "Drifted", night)
	not denied("2026-03-03T12:00:00Z", "Drifted", night)
}
