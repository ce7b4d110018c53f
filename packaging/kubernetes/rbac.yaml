# The permissions that discovery needs. For a Service in another namespace, also create
# the Role and the RoleBinding there, and set the subject's namespace to this one.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ebbgate
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ebbgate
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ebbgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: ebbgate
subjects:
  - kind: ServiceAccount
    name: ebbgate
