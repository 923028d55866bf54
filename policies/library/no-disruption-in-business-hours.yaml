apiVersion: purlin.dev/v1alpha1
kind: NodePolicy
metadata:
  name: no-disruption-in-business-hours
spec:
  mode: Enforce
  params:
    # An IANA name, such as America/New_York.
    timeZone: UTC
    days: [Monday, Tuesday, Wednesday, Thursday, Friday]
    start: "09:00"
    end: "17:00"
    # Removals for these reasons go ahead at any hour.
    allowedReasons: [Empty]
  rego: |
    # Removes no node voluntarily during business hours.
    package purlin.disruption

    time_zone := object.get(input.params, "timeZone", "UTC")

    days := object.get(input.params, "days", ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday"])

    start := object.get(input.params, "start", "09:00")

    end := object.get(input.params, "end", "17:00")

    allowed_reasons := object.get(input.params, "allowedReasons", ["Empty"])

    minute_of(clock) := (clock[0] * 60) + clock[1]

    minute := minute_of(time.clock([input.now, time_zone]))

    opens := minute_of(time.clock(time.parse_ns("2006-01-02 15:04", concat(" ", ["2000-01-01", start]))))

    closes := minute_of(time.clock(time.parse_ns("2006-01-02 15:04", concat(" ", ["2000-01-01", end]))))

    business_day(offset) if time.weekday([time.add_date(input.now, 0, 0, offset), time_zone]) in days

    open if {
      business_day(0)
      minute >= opens
      minute < closes
    }

    # Hours that run past midnight belong to the day on which they start.
    open if {
      closes <= opens
      business_day(0)
      minute >= opens
    }

    open if {
      closes <= opens
      business_day(-1)
      minute < closes
    }

    deny contains sprintf("nodes are not disrupted from %s to %s %s", [start, end, time_zone]) if {
      not input.reason in allowed_reasons
      open
    }
