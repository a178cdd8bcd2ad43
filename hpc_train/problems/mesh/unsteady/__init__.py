"""Flow in time on fixed meshes. `problems.rollouts` has all that does not depend on a mesh.

A state's places are the points and then the wall faces, and its channels are the point targets and
then the face targets. A step interpolates the state to fixed anchors, projects it on the modes of
the training frames, advances their coefficients, and turns those into a state again.
"""
