package rules

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the API group and version of Shardgate's kinds.
var GroupVersion = schema.GroupVersion{Group: "shardgate.dev", Version: "v1alpha1"}

// RulesLabel names the ShardRules that a ShardAssignment or a proxy's Lease belongs to.
const RulesLabel = "shardgate.dev/rules"

// AddToScheme registers Shardgate's kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion,
		&ShardRules{}, &ShardRulesList{},
		&ShardAssignment{}, &ShardAssignmentList{},
		&ShardRollout{}, &ShardRolloutList{},
	)
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
