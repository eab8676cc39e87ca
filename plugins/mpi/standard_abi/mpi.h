/* What mpi.c uses of MPI 5.0's standard ABI, so that its plug-in builds with no MPI installed. The
 * standard fixes every value here. */
#ifndef EINFOLD_STANDARD_ABI_MPI_H
#define EINFOLD_STANDARD_ABI_MPI_H

/* NOLINTBEGIN(readability-identifier-naming, modernize-macro-to-enum): the names are MPI's. */
#define MPI_ABI_VERSION 1

typedef struct MPI_ABI_Comm* MPI_Comm;
typedef struct MPI_ABI_Datatype* MPI_Datatype;
typedef struct MPI_ABI_Errhandler* MPI_Errhandler;
typedef struct MPI_ABI_Op* MPI_Op;
typedef struct MPI_ABI_Request* MPI_Request;
typedef struct MPI_ABI_Status MPI_Status; /* only ever ignored */

typedef void MPI_User_function(void*, void*, int*, MPI_Datatype*);
typedef int MPI_Comm_copy_attr_function(MPI_Comm, int, void*, void*, void*, int*);
typedef int MPI_Comm_delete_attr_function(MPI_Comm, int, void*, void*);

#define MPI_SUCCESS 0
#define MPI_ANY_SOURCE (-1)
#define MPI_KEYVAL_INVALID 0
#define MPI_MAX_ERROR_STRING 512
#define MPI_MAX_LIBRARY_VERSION_STRING 8192
#define MPI_THREAD_FUNNELED 1024
#define MPI_THREAD_SERIALIZED 2048
#define MPI_THREAD_MULTIPLE 4096

#define MPI_IN_PLACE ((void*)1)
#define MPI_STATUS_IGNORE ((MPI_Status*)0)
#define MPI_COMM_NULL_COPY_FN ((MPI_Comm_copy_attr_function*)0)

#define MPI_SUM ((MPI_Op)0x21)
#define MPI_MAX ((MPI_Op)0x23)
#define MPI_BOR ((MPI_Op)0x29)
#define MPI_COMM_NULL ((MPI_Comm)0x100)
#define MPI_COMM_WORLD ((MPI_Comm)0x101)
#define MPI_COMM_SELF ((MPI_Comm)0x102)
#define MPI_ERRORS_RETURN ((MPI_Errhandler)0x143)
#define MPI_FLOAT ((MPI_Datatype)0x210)
#define MPI_DOUBLE ((MPI_Datatype)0x214)
#define MPI_UINT8_T ((MPI_Datatype)0x241)
#define MPI_BYTE ((MPI_Datatype)0x247)
#define MPI_UINT16_T ((MPI_Datatype)0x249)
#define MPI_UINT32_T ((MPI_Datatype)0x251)
#define MPI_INT64_T ((MPI_Datatype)0x258)
#define MPI_UINT64_T ((MPI_Datatype)0x259)

int MPI_Get_library_version(char*, int*);
int MPI_Error_string(int, char*, int*);
int MPI_Init_thread(int*, char***, int, int*);
int MPI_Initialized(int*);
int MPI_Query_thread(int*);
int MPI_Is_thread_main(int*);
int MPI_Finalize(void);
int MPI_Finalized(int*);

MPI_Comm MPI_Comm_fromint(int);
int MPI_Comm_rank(MPI_Comm, int*);
int MPI_Comm_size(MPI_Comm, int*);
int MPI_Comm_test_inter(MPI_Comm, int*);
int MPI_Comm_dup(MPI_Comm, MPI_Comm*);
int MPI_Comm_free(MPI_Comm*);
int MPI_Comm_create_keyval(MPI_Comm_copy_attr_function*, MPI_Comm_delete_attr_function*, int*,
                           void*);
int MPI_Comm_get_attr(MPI_Comm, int, void*, int*);
int MPI_Comm_set_attr(MPI_Comm, int, void*);
int MPI_Comm_get_errhandler(MPI_Comm, MPI_Errhandler*);
int MPI_Comm_set_errhandler(MPI_Comm, MPI_Errhandler);
int MPI_Errhandler_free(MPI_Errhandler*);
int MPI_Op_create(MPI_User_function*, int, MPI_Op*);

int MPI_Iallreduce(const void*, void*, int, MPI_Datatype, MPI_Op, MPI_Comm, MPI_Request*);
int MPI_Ibcast(void*, int, MPI_Datatype, int, MPI_Comm, MPI_Request*);
int MPI_Iallgather(const void*, int, MPI_Datatype, void*, int, MPI_Datatype, MPI_Comm,
                   MPI_Request*);
int MPI_Isend(const void*, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request*);
int MPI_Irecv(void*, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request*);
int MPI_Iprobe(int, int, MPI_Comm, int*, MPI_Status*);
int MPI_Test(MPI_Request*, int*, MPI_Status*);
/* NOLINTEND(readability-identifier-naming, modernize-macro-to-enum) */

#endif
