package socket

import (
	"fmt"
	"testing"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestComputeActiveCount_FollowsLoad(t *testing.T) {
	for _, c := range []struct {
		activeCount, maxCount int
		totalLoad             float64
		expected              int
	}{
		{1, 16, 0, 1},
		{1, 16, 0.8, 1},
		{1, 16, 0.9, 2},
		{1, 1, 1, 1},
		{2, 16, 1, 2},   // one connection can saturate a scheduler
		{2, 16, 0.7, 2}, // one scheduler would be close to highLoad
		{2, 16, 0.5, 1},
		{4, 6, 3.9, 6},
		{16, 16, 2, 4},
		{8, 2, 4, 2}, // GOMAXPROCS has been lowered
	} {
		expect.Equal(t, fmt.Sprintf("the count for %+v", c), computeActiveCount(c.activeCount, c.maxCount, c.totalLoad), c.expected)
	}
}

func TestPlanMigration_EvensOutLoad(t *testing.T) {
	for name, c := range map[string]struct {
		index, activeCount int
		loads              []float64
		expected           migrationPlan
	}{
		"an inactive scheduler":        {3, 2, []float64{0.3, 0.2, 0, 0.1}, migrationPlan{targetIndex: 1, share: 1}},
		"the only active scheduler":    {0, 1, []float64{1, 0}, migrationPlan{}},
		"a moderate load":              {0, 2, []float64{0.8, 0}, migrationPlan{}},
		"similar loads":                {0, 2, []float64{1, 0.9}, migrationPlan{}},
		"an idle scheduler":            {0, 2, []float64{1, 0}, migrationPlan{targetIndex: 1, share: 0.5}},
		"the lowest load":              {1, 3, []float64{0.5, 1, 0.75}, migrationPlan{targetIndex: 0, share: 0.25}},
		"the first of two busy ones":   {0, 4, []float64{1, 1, 0, 0}, migrationPlan{targetIndex: 2, share: 0.5}},
		"the second of two busy ones":  {1, 4, []float64{1, 1, 0, 0}, migrationPlan{targetIndex: 3, share: 0.5}},
		"an idle one that is inactive": {0, 2, []float64{1, 1, 0}, migrationPlan{}},
	} {
		expect.Equal(t, "the plan for "+name, planMigration(c.index, c.loads, c.activeCount), c.expected)
	}
}

func TestMigrationPlan_KeepsFirstTaskAndMovesItsShare(t *testing.T) {
	plan := migrationPlan{share: 0.5}
	decisions := []bool{plan.shouldMigrate(), plan.shouldMigrate(), plan.shouldMigrate(), plan.shouldMigrate()}
	expect.EqualSlices(t, "the decisions", decisions, []bool{false, true, false, true})
}
