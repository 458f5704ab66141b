package doctor

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/sidecar"
	"shardgate.dev/shardgate/rules"
)

// An operator that loses its proxy while another shard runs writes to that shard's units.
func TestDeletionIsMendedByStoppingEveryShardFirst(t *testing.T) {
	var e examination
	e.checkRules(&rules.ShardRules{ObjectMeta: metav1.ObjectMeta{Name: "eck", DeletionTimestamp: &metav1.Time{}}})
	if len(e.Findings) != 1 || !strings.HasPrefix(e.Findings[0].Remedy, "stop the operators of all its shards") {
		t.Errorf("got %+v", e.Findings)
	}
}

func TestAShardWithoutAClientIsAProblemOnceItsOperatorHasHadTimeToStart(t *testing.T) {
	for _, c := range []struct {
		units  int32
		absent time.Duration
		want   Level
	}{
		{3, time.Second, Warning},
		{3, 30 * time.Second, Problem},
		{0, time.Hour, Warning},
	} {
		var e examination
		e.reportNoClient(&rules.ShardRules{}, rules.ShardStatus{Name: "canary", Units: c.units, NoClientSince: &metav1.Time{Time: time.Now().Add(-c.absent)}})
		if len(e.Findings) != 1 || e.Findings[0].Level != c.want {
			t.Errorf("with %d units after %v: got %+v, want a %s", c.units, c.absent, e.Findings, c.want)
		}
	}
}

// An operator with two clients has one that uses the proxy, so nothing else shows that the other goes around it.
func TestAnOperatorThatKeepsItsTokenIsReported(t *testing.T) {
	for _, keepToken := range []bool{false, true} {
		object := map[string]any{"spec": map[string]any{"containers": []any{map[string]any{"name": "manager"}}}}
		if _, err := sidecar.Add(object, sidecar.Proxy{Rules: "rook", Shard: "stable"}, rules.OperatorPods{KeepToken: keepToken}, ""); err != nil {
			t.Fatal(err)
		}
		pod, err := sidecar.Decode(object)
		if err != nil {
			t.Fatal(err)
		}
		var e examination
		e.checkPod(&rules.ShardRules{ObjectMeta: metav1.ObjectMeta{Name: "rook"}}, &corev1.Pod{Spec: pod.Spec})
		if reported := len(e.Findings) == 1 && strings.Contains(e.Findings[0].Remedy, "--in-cluster"); reported != keepToken {
			t.Errorf("with keepToken %t: got %+v", keepToken, e.Findings)
		}
	}
}
