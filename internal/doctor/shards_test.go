package doctor

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
