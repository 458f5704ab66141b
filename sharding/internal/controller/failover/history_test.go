package failover

import (
	"testing"
	"time"
)

func TestHistoryTimesAShard(t *testing.T) {
	works := []string{"a/0"}
	for _, test := range []struct {
		name string
		// Each entry of own and other is one second of the shard, and of another shard.
		own, other [][]string
		want       time.Duration
	}{
		{"an absence", [][]string{works, nil, nil, nil}, [][]string{works, works, works, works}, 2 * time.Second},
		{"a short return starts it again", [][]string{nil, works, nil, nil}, [][]string{works, works, works, works}, time.Second},
		{"an outage of all shards is no absence", [][]string{nil, nil, nil, nil}, [][]string{nil, nil, nil, works}, time.Second},
		{"steady work", [][]string{works, works, works, works}, [][]string{nil, nil, nil, nil}, 3 * time.Second},
		{"a break between two reports", [][]string{works, works, {"a/1"}, {"a/1"}}, [][]string{nil, nil, nil, nil}, time.Second},
		{"a break of one replica in two", [][]string{{"a/0", "b/0"}, {"a/0", "b/1"}, works, works}, [][]string{nil, nil, nil, nil}, 3 * time.Second},
	} {
		t.Run(test.name, func(t *testing.T) {
			var past history
			now := time.Now()
			for i := range test.own {
				now = now.Add(time.Second)
				past.observe(map[string][]string{"own": test.own[i], "other": test.other[i]}, now)
			}
			if got := now.Sub(past["own"].since); got != test.want {
				t.Errorf("the shard has been as it is for %v, want %v", got, test.want)
			}
		})
	}
}
