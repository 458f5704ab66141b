package rollout

import "testing"

func TestUnderRestartAFreePlaceWaitsForTheWholeBatch(t *testing.T) {
	for handover, wantMoved := range map[string]int{"Live": 3, "Restart": 2} {
		w := newWorld(t, fleetOf(4)...)
		w.editRules(`{handover: ` + handover + `}`)
		w.start(`{steps: [{percent: 100}], maxInFlight: 2, minHealthy: 10s, progressDeadline: 5m}`)
		w.after(8, "Moving", 2)
		// One unit of the first batch has to start its minHealthy again, and so ends later than the other.
		w.run(3)
		w.unit(w.latest().Status.InFlight[0].Lead.Name).HealthChanged = w.now
		w.after(9, "Moving", wantMoved)
		w.after(60, "Completed", 4)
	}
}
