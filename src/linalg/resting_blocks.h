// A working copy whose blocks of columns rest on all the GPUs of one process.
#pragma once

#include "linalg/session.h"

namespace einfold::linalg {

// The bytes that each GPU would have left for tiles beside such a matrix.
Index room_beside_blocks(Session& session, DType dtype, Index rows, Index columns, BlockRows kept);

// A sharded matrix of Session::alone(), until the innermost Scope ends. Blocks are dealt in turn,
// by the GPUs' speeds as far as their room allows. Throws Shortage unless each keeps `spared`
// bytes.
Matrix rest_blocks(Session& session, DType dtype, Index rows, Index columns, Index width,
                   BlockRows kept, Index spared);

}  // namespace einfold::linalg
